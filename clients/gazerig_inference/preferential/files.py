"""The files that training writes. They hold numbers only."""

from pathlib import Path
from typing import Annotated, Literal, TypeVar

import msgspec

from gazerig_dataset.access import replacing
from gazerig_protocol.errors import Refused
from gazerig_protocol.messages.base import Vec3

MAX_BYTES = 1 << 20
Features = Literal["paper", "gazerig"]
Rejection = Literal["field", "eq12"]
Five = Annotated[list[float], msgspec.Meta(min_length=5, max_length=5)]
File = TypeVar("File")


class Finder(msgspec.Struct, frozen=True, kw_only=True):
    version: Literal[1] = 1
    weights: Annotated[list[float], msgspec.Meta(min_length=288, max_length=288)]
    bias: float


class Component(msgspec.Struct, frozen=True):
    logit: float
    mean: Five
    root: tuple[Five, Five, Five, Five, Five]


class Trained(msgspec.Struct, frozen=True, kw_only=True):
    version: Literal[1] = 1
    geometry_mm: dict[str, Vec3]  #: Where the seat, camera, LEDs and fields were.
    people: int
    simulated: bool
    features: Features
    finder: Finder
    rejection: Rejection
    centre: Five  #: These two standardise the feature.
    spread: Five
    sides: tuple[tuple[Component, Component, Component], tuple[Component, Component, Component]]
    #: For the left eye, the right, and either: from (1, x, y) to degrees rightwards and upwards.
    bearings: Annotated[list[tuple[Vec3, Vec3]], msgspec.Meta(min_length=3, max_length=3)]


def decode(content: bytes, kind: type[File], source: object) -> File:
    try:
        return msgspec.json.decode(content, type=kind)
    except (msgspec.DecodeError, RecursionError) as error:
        raise Refused(f"{source} is damaged, or is another kind of file ({error}). Train again.") from None


def load(path: Path, kind: type[File]) -> File:
    try:
        with path.open("rb") as file:
            return decode(file.read(MAX_BYTES), kind, path)
    except OSError as error:
        raise Refused(f"Cannot read {path}: {error.strerror}. Check the path.") from None


def save(path: Path, content: Finder | Trained) -> None:
    with replacing(path) as file:
        file.write(msgspec.json.encode(content) + b"\n")
