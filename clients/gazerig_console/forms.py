"""The experiments on offer. Each form is made from its command, so its limits and defaults stand once."""

from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import inspect

from gazerig_protocol.messages.acuity import CollectLooks, RunAcuity
from gazerig_protocol.messages.base import Command, Record
from gazerig_protocol.messages.stimulus import Identify, MeasureLag, RunTargets

EXPERIMENTS: dict[type[Command[Any]], tuple[str, str]] = {
    RunTargets: ("Targets", "The subject looks at each target, and presses a key or the box's button."),
    RunAcuity: (
        "Infant acuity",
        "Stripes can provoke seizures: ask about the child's history. A research tool, not a diagnosis.",
    ),
    CollectLooks: (
        "Left and right looks",
        "From a cooperative person, to train the acuity test's classifier.",
    ),
    MeasureLag: ("Display lag", "Flashes the patch under the photodiode."),
    Identify: ("Name the screens", "Shows each screen's name on it."),
}
_LABELS = {
    "age_months": "Age in months",
    "eye": "Tested eye",
    "per_side": "Looks a side",
    "cursor": "Show gaze",
}


class Field(Record, frozen=True):
    name: str
    label: str
    required: bool
    default: object  #: None if an empty field leaves the choice to the experiment.
    input: dict[str, object]  #: The attributes of an HTML input.
    choices: tuple[object, ...] = ()


class Form(Record, frozen=True):
    command: str
    title: str
    about: str
    fields: list[Field]


def tag(command: type[Command[Any]]) -> str:
    return str(command.__struct_config__.tag)


def experiments() -> list[Form]:
    return [
        Form(tag(kind), *words, [*_fields(inspect.type_info(kind))]) for kind, words in EXPERIMENTS.items()
    ]


def _fields(struct: inspect.Type) -> Iterator[Field]:
    assert isinstance(struct, inspect.StructType)
    for field in struct.fields:
        kind = field.type.types[0] if isinstance(field.type, inspect.UnionType) else field.type
        label = _LABELS.get(field.name, field.name.replace("_", " ").capitalize())
        default = None if field.default is msgspec.NODEFAULT else field.default
        known = field.name, label, field.required, default
        match kind:
            case inspect.LiteralType():
                yield Field(*known, {}, kind.values)
            case inspect.BoolType():
                yield Field(*known, {"type": "checkbox"})
            case inspect.IntType() | inspect.FloatType():
                least = kind.gt if kind.ge is None else kind.ge
                step = 1 if isinstance(kind, inspect.IntType) else "any"
                yield Field(*known, {"type": "number", "min": least, "max": kind.le, "step": step})
            case _:
                yield Field(*known, {"type": "text"})
