"""Read and write rig files. A bad one is refused with every fault listed by key."""

import difflib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError
from pydantic_core import ErrorDetails

from gazerig_protocol.errors import RigFileError
from gazerig_protocol.rig import Rig, Section

MAX_BYTES = 256 * 1024
MAX_VALUES = 20_000  # Aliases let a small file stand for a huge one.

_KNOWN_KEYS = sorted({key for section in Section.__subclasses__() for key in section.model_fields})
_UNSEEN = {"\t": "a tab", "\xa0": "a no-break space, as from a web page"}
_WORDING = {
    "missing": "is missing",
    "model_type": "should be a section of `key: value` lines",
    "tuple_type": "should be a list, such as [1, 2]",
    "string_pattern_mismatch": "should be a letter, then up to 31 letters, digits, _ or -",
}


def load_rig(path: Path) -> Rig:
    try:
        with path.open("rb") as file:
            text = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise RigFileError(f"Cannot read the rig file {path}: {error.strerror}. Check the path.") from None
    if len(text) > MAX_BYTES:
        raise RigFileError(f"{path} is over {MAX_BYTES // 1024} KiB, so it is no rig file. Check the path.")
    return read_rig(text, str(path))


def read_rig(text: bytes, source: str) -> Rig:
    faults: list[str] = []
    try:
        # Every scalar stays text until its key gives it a type: YAML alone would read the
        # serial 01234567 as octal and the name `no` as false.
        document = _plain(yaml.compose(text, yaml.BaseLoader), (), faults, iter(range(MAX_VALUES)))
    except yaml.MarkedYAMLError as error:
        raise RigFileError(f"{source} is not valid YAML. {_describe_syntax(error)}") from None
    except yaml.YAMLError:
        raise RigFileError(f"{source} is not plain text in UTF-8. Save it as that.") from None
    except (RecursionError, StopIteration):
        raise RigFileError(
            f"{source} nests or repeats far more than a rig file can. Check the path."
        ) from None
    return parse_rig(document, source, faults)


def parse_rig(document: object, source: str = "the rig", faults: list[str] | None = None) -> Rig:
    faults = list(faults or [])
    try:
        rig = Rig.model_validate(document)
    except ValidationError as error:
        faults += [_describe(fault) for fault in error.errors() if not _is_echo(fault)]
    if faults:
        listed = "".join(f"\n  {fault}" for fault in faults)
        raise RigFileError(f"Cannot use {source}. Mend these keys and try again:{listed}")
    return rig


def dump_rig(rig: Rig) -> str:
    document = rig.model_dump(mode="json", exclude_none=True, exclude=None if rig.simulated else {"sdk"})
    return yaml.safe_dump(document, sort_keys=False, default_flow_style=None, width=110)


def _plain(node: Any, path: tuple[str | int, ...], faults: list[str], budget: Iterator[int]) -> Any:
    next(budget)
    if isinstance(node, yaml.SequenceNode):
        return [_plain(item, (*path, index), faults, budget) for index, item in enumerate(node.value)]
    if isinstance(node, yaml.MappingNode):
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key_node, value_node in node.value:
            key = str(key_node.value)
            value = _plain(value_node, (*path, key), faults, budget)
            if key == "<<" and isinstance(value, dict):
                merged |= value
                continue
            if key in own:
                faults.append(f"{_key((*path, key))}: is given twice (line {key_node.start_mark.line + 1})")
            own[key] = value
        return merged | own
    if node is None or (node.style is None and node.value.lower() in ("", "~", "null")):
        return None
    return node.value


def _describe_syntax(error: yaml.MarkedYAMLError) -> str:
    if mark := error.problem_mark:  # The parser may notice only on the next line.
        lines = str(mark.buffer).splitlines()
        for number, line in reversed(list(enumerate(lines, 1))[max(mark.line - 1, 0) : mark.line + 1]):
            if name := next((name for unseen, name in _UNSEEN.items() if unseen in line), None):
                return f"Line {number} has {name}. Put plain spaces in its place, and try again."
    return f"Mend it and try again.\n{error}".replace('in "<byte string>", ', "at ")


def _is_echo(fault: ErrorDetails) -> bool:
    """Pydantic also calls a list too short when it has only refused the list's items."""
    return fault["type"] == "too_short" and bool(fault["input"])


def _key(path: tuple[str | int, ...]) -> str:
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in path)[1:] or "the file"


def _describe(fault: ErrorDetails) -> str:
    key, given = _key(fault["loc"]), fault["input"]
    if fault["type"] == "extra_forbidden":
        alike = difflib.get_close_matches(str(fault["loc"][-1]).lower(), _KNOWN_KEYS, 1)
        if alike == [fault["loc"][-1]]:
            return f"{key}: does not belong here; check its indentation"
        return f"{key}: is not a known key" + (f"; did you mean {alike[0]}?" if alike else "")
    text = _WORDING.get(fault["type"]) or fault["msg"].removeprefix("Input ").removeprefix("Value error, ")
    return f"{key}: {text}" + (f" (found {given[:60]!r})" if isinstance(given, str) else "")
