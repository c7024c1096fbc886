"""What all messages and commands have in common. They are trees, so the cycle collector can pass them by."""

from typing import ClassVar, Generic, TypeVar

import msgspec

VERSION = 1  #: Of the protocol. Adding a field with a default does not change it.

Vec3 = tuple[float, float, float]
Quaternion = tuple[float, float, float, float]  #: w, x, y, z (Hamilton)
Result = TypeVar("Result")


class Record(msgspec.Struct, frozen=True, gc=False):
    """A part of a message, or a command's result."""


class Message(msgspec.Struct, frozen=True, kw_only=True, gc=False):
    """Something published. Times are nanoseconds of the daemon host's CLOCK_MONOTONIC."""

    t_ns: int  #: When the thing happened.
    run: str = ""  #: Names one life of the publisher. The publisher fills in this and the next two.
    seq: int = 0  #: Counts the topic's messages in this run from 0, so that a gap is a loss.
    sent_ns: int = 0
    v: int = VERSION


class Command(msgspec.Struct, Generic[Result], frozen=True, forbid_unknown_fields=True, tag_field="command"):
    """A request to one service. Subclasses give a `tag`, which is the command's name on the wire."""

    service: ClassVar[str]
    timeout_s: ClassVar[float] = 3.0
