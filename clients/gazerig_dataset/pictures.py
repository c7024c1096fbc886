"""A frame, or regions of it, as one msgpack map with lossless pixels.

`rows+zstd` predicts each odd row from the mean of the even rows around it, does the same to the even rows
that remain, and so on down to row 0. Two neighbours carry less sensor noise into the residual than one
does, and every step works on whole rows, so NumPy is fast enough in both directions.

In a quiet picture nearly all residuals fit in four bits, and `rows+nibbles+zstd` packs them in pairs first.
That halves the symbols to code, and leaves zstd fewer chance repeats to chase.
"""

import struct
import threading
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import msgspec
import numpy as np
import zstandard

from gazerig_dataset.layout import Bytes
from gazerig_protocol.messages.acquisition import Bundle
from gazerig_protocol.ring import Image

Box = tuple[int, int, int, int]  #: x, y, width, height
Encoding = Literal["raw", "rows+zstd", "rows+nibbles+zstd"]

_SMALLEST_COMPRESSED = 4096
_STRIP_BYTES = 1 << 17  # The prediction takes five passes, so keep them inside the cache.
_NIBBLE_BIAS = 8
_MOST_BEYOND_A_NIBBLE = 0.008  # With more, the high nibbles cost more than the pairing saves.
_BIN32 = struct.Struct(">BI")
# Noise has no repeats to find: spend nothing on matching, and leave the work to the Huffman stage.
_HUFFMAN_ONLY = zstandard.ZstdCompressionParameters(
    strategy=zstandard.STRATEGY_FAST, window_log=17, hash_log=6, chain_log=6, search_log=1, min_match=7
)


class Encoded(NamedTuple):
    encoding: Encoding
    data: Bytes


class Picture(msgspec.Struct, frozen=True):
    run: str
    pulse: int
    width: int
    height: int
    boxes: tuple[Box, ...]  #: The regions that `data` holds, one after another.
    encoding: Encoding
    data: memoryview

    def image(self) -> Image:
        """The frame. What lies outside its boxes was not kept, and is black."""
        packed = self.encoding != "raw"
        data = np.frombuffer(zstandard.decompress(self.data) if packed else self.data, np.uint8)
        if self.encoding == "rows+nibbles+zstd":
            data = _swap_nibbles(data.copy(), 0, _NIBBLE_BIAS)
        whole = self.boxes == ((0, 0, self.width, self.height),)
        image: Image = (np.empty if whole else np.zeros)((self.height, self.width), np.uint8)
        for x, y, width, height in self.boxes:
            stored, data = data[: width * height].reshape(height, width), data[width * height :]
            region = image[y : y + height, x : x + width]
            if packed:
                _restore(stored, region)
            else:
                region[...] = stored
        return image


read_picture = msgspec.msgpack.Decoder(Picture).decode


def preamble(bundle: Bundle, camera: str, boxes: Sequence[Box] | None, pixels: Encoded) -> bytes:
    """A picture's bytes up to its pixels, which come last so that they can be written from where they lie."""
    frame = bundle.frames[camera]
    kept = tuple(boxes) if boxes else ((0, 0, frame.width, frame.height),)
    empty = Picture(
        bundle.run, bundle.pulse, frame.width, frame.height, kept, pixels.encoding, memoryview(b"")
    )
    return msgspec.msgpack.encode(empty).removesuffix(b"\xc4\x00") + _BIN32.pack(0xC6, len(pixels.data))


def regions_of(image: Image, boxes: Sequence[Box] | None) -> list[Image]:
    return [image[y : y + height, x : x + width] for x, y, width, height in boxes] if boxes else [image]


def raw(regions: Sequence[Image]) -> Encoded:
    if len(regions) == 1:
        return Encoded("raw", np.ascontiguousarray(regions[0]).data.cast("B"))
    return Encoded("raw", b"".join(region.tobytes() for region in regions))


def worth_compressing(regions: Sequence[Image]) -> bool:
    return sum(region.size for region in regions) >= _SMALLEST_COMPRESSED


class _Workspace(threading.local):
    def __init__(self) -> None:
        self.compressor = zstandard.ZstdCompressor(compression_params=_HUFFMAN_ONLY)
        self.residuals: Image = np.empty(0, np.uint8)


_workspace = _Workspace()


def compress(regions: Sequence[Image]) -> Encoded:
    """Threads can run this side by side."""
    size = sum(region.size for region in regions)
    if size > _workspace.residuals.size:
        _workspace.residuals = np.empty(size, np.uint8)
    free = _workspace.residuals
    for region in regions:
        residuals, free = free[: region.size].reshape(region.shape), free[region.size :]
        residuals[0] = region[0]
        for rows, predicted, stored in _predictions(region, residuals):
            np.subtract(rows, predicted, out=stored)
    residuals = _workspace.residuals[:size]
    if np.mean(residuals[:: 2 * (size >> 13) + 1] + _NIBBLE_BIAS > 15) > _MOST_BEYOND_A_NIBBLE:
        return Encoded("rows+zstd", _workspace.compressor.compress(residuals.data))
    paired = _swap_nibbles(residuals, _NIBBLE_BIAS, 0)
    return Encoded("rows+nibbles+zstd", _workspace.compressor.compress(paired.data))


def _swap_nibbles(data: Image, add_before: int, subtract_after: int) -> Image:
    """Trade the first half's high nibbles for the second half's low ones, in place. It is its own inverse."""
    half = len(data) // 2
    for start in range(0, half, _STRIP_BYTES):
        first, second = (part[start : start + _STRIP_BYTES] for part in (data[:half], data[half : 2 * half]))
        first += add_before
        second += add_before
        difference = first >> 4
        difference ^= second
        difference &= 15
        second ^= difference
        difference *= 16
        first ^= difference
        if subtract_after:
            first -= subtract_after
            second -= subtract_after
    return data


def _restore(residuals: Image, image: Image) -> None:
    image[0] = residuals[0]
    for rows, predicted, stored in _predictions(image, residuals):
        np.add(stored, predicted, out=rows)


def _predictions(image: Image, residuals: Image) -> Iterator[tuple[Image, Image, Image]]:
    """Rows of the image, their prediction and their residuals. Each prediction needs only earlier rows."""
    height, width = image.shape
    strip, done = max(1, _STRIP_BYTES // width), 1
    for level in reversed(range((height - 1).bit_length())):
        odd, even = image[1 << level :: 2 << level], image[:: 2 << level]
        between, stored = len(even) - 1, residuals[done : done + len(odd)]
        for first in range(0, between, strip):
            last = min(first + strip, between)
            above, below = even[first:last], even[first + 1 : last + 1]
            mean = above ^ below  # Rounded down, without leaving eight bits.
            mean >>= 1
            mean += above & below
            yield odd[first:last], mean, stored[first:last]
        if len(odd) > between:
            yield odd[-1], even[-1], stored[-1]
        done += len(odd)
