"""Copy a frame without going through the caches.

`memcpy` reads each line of the target before it overwrites it, and leaves 4 MiB in the caches that push
out every other process's code and data. Non-temporal stores do neither.
"""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from gazerig_protocol.ring import Image

_intrinsic: Callable[[Any], Callable[..., None]] = intrinsic  # Callers leave out the first argument.

_LINE_BYTES = 64
_AHEAD_BYTES = 1024
_STREAMS = 4  # Several at once keep more memory requests in flight.


@_intrinsic
def _stream_line(typing_context: Any, target: Any, source: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, addresses: Any) -> None:
        pointer = ir.VectorType(ir.IntType(64), _LINE_BYTES // 8).as_pointer()
        byte, word = ir.IntType(8).as_pointer(), ir.IntType(32)
        prefetch = builder.module.declare_intrinsic(
            "llvm.prefetch", [byte], ir.FunctionType(ir.VoidType(), [byte, word, word, word])
        )
        ahead = builder.inttoptr(builder.add(addresses[1], ir.IntType(64)(_AHEAD_BYTES)), byte)
        builder.call(prefetch, [ahead, word(0), word(0), word(1)])  # To read, once only, as data.
        line = builder.load(builder.inttoptr(addresses[1], pointer), align=1)
        store = builder.store(line, builder.inttoptr(addresses[0], pointer), align=_LINE_BYTES)
        store.set_metadata("nontemporal", builder.module.add_metadata([ir.IntType(32)(1)]))

    return numba.void(numba.int64, numba.int64), build


@_intrinsic
def _fence(typing_context: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.fence("seq_cst")

    return numba.void(), build


@numba.njit(
    numba.boolean(numba.uint8[:, ::1], numba.types.Array(numba.uint8, 2, "C", readonly=True)),
    cache=True,
    nogil=True,
)
def _stream(target: Image, source: Image) -> bool:
    to, since, part = np.int64(target.ctypes.data), np.int64(source.ctypes.data), target.size // _STREAMS
    if target.shape != source.shape or to % _LINE_BYTES or target.size % (_STREAMS * _LINE_BYTES):
        return False
    # These stores are not ordered with others, such as those of the slot's stamp, unless fenced.
    _fence()
    for at in range(0, part, _LINE_BYTES):
        for stream in range(_STREAMS):
            _stream_line(to + at + stream * part, since + at + stream * part)
    _fence()
    return True


def copy_frame(target: Image, source: Image) -> None:
    if not (source.flags.c_contiguous and _stream(target, source)):
        np.copyto(target, source)
