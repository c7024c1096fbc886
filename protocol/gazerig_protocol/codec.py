"""Typed values to msgpack maps and back."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import msgpack
import msgspec

from gazerig_protocol.errors import ProtocolError
from gazerig_protocol.messages.base import VERSION, Message

MAX_BYTES = 1 << 20

Value = TypeVar("Value")


def encode(value: object, **envelope: object) -> bytes:
    fields = msgspec.to_builtins(value, builtin_types=(bytes,), enc_hook=_plain)
    fields.update(envelope, v=VERSION)
    packed: bytes = msgpack.packb(fields)
    return packed


def _plain(value: Any) -> object:
    """Scripts pass NumPy's numbers and arrays without a thought."""
    if not hasattr(value, "tolist"):
        raise TypeError(f"A {type(value).__name__} cannot be sent to the rig. Give a number or a text.")
    return value.tolist()


def unpack(payload: bytes) -> dict[str, Any]:
    """The map in a payload, less its version."""
    if len(payload) > MAX_BYTES:
        raise ProtocolError(f"The message has {len(payload)} bytes and the limit is {MAX_BYTES}. Send less.")
    try:
        fields = msgpack.unpackb(payload)
    except (ValueError, OverflowError) as error:
        cause = str(error) or type(error).__name__
        raise ProtocolError(f"The message is not msgpack, or nests too deeply ({cause}).") from None
    if not isinstance(fields, dict):
        raise ProtocolError("The message is not a msgpack map. See docs/protocol.md.")
    version = fields.pop("v", None)
    if version != VERSION:
        found = f"version {version}" if isinstance(version, int) else "no version `v`"
        raise ProtocolError(f"The message has {found}; this is version {VERSION}. Use one gazerig release.")
    return fields


def convert(fields: object, kind: type[Value]) -> Value:
    try:
        return msgspec.convert(fields, kind)
    except (msgspec.ValidationError, RecursionError) as error:
        raise ProtocolError(f"The message is malformed: {str(error)[:300]}. See docs/protocol.md.") from None


def decode(payload: bytes, kind: type[Value]) -> Value:
    """Messages take a way that is three times as quick. The general one is kept for saying what is wrong."""
    if issubclass(kind, Message):
        try:
            if (message := _decoder(kind)(payload)).v == VERSION:
                return cast(Value, message)
        except (ValueError, msgspec.DecodeError, RecursionError):
            pass
    return convert(unpack(payload), kind)


encode_message: Callable[[Message], bytes] = msgspec.msgpack.encode


@functools.cache
def _decoder(kind: type[Message]) -> Callable[[bytes], Message]:
    return msgspec.msgpack.Decoder(kind).decode
