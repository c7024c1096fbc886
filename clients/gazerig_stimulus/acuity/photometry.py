"""A photometer's readings: taken at the screen or read from a table, and entered in the rig file."""

import csv
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import yaml

from gazerig_protocol.errors import GazerigError, RigFileError
from gazerig_protocol.rig import Screen
from gazerig_protocol.rigfile import MAX_BYTES, load_rig, parse_rig, read_rig
from gazerig_stimulus.attend import attending
from gazerig_stimulus.script import Aborted, View

CODES = tuple(range(0, 256, 15))
Readings = Sequence[tuple[int, float]]


def number(text: str) -> float | None:
    """With a decimal point or a decimal comma, and perhaps its unit."""
    found = re.fullmatch(r"\s*([+-]?\d*[.,]?\d+(?:e[+-]?\d+)?)\s*(?:cd/m.*|nits?)?\s*", text, re.IGNORECASE)
    return float(found[1].replace(",", ".")) if found else None


def read_table(path: Path) -> Readings:
    """Rows of a grey code and its cd/m², in either order. Titles, headings and notes are passed over."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        text = file.read(MAX_BYTES + 1)
    if len(text) > MAX_BYTES or "\0" in text:
        raise GazerigError(f"{path} is not a short text table. Save the readings as CSV, in UTF-8.")
    rows = []
    for row, line in enumerate(text.splitlines(), 1):
        separator = next((mark for mark in "\t;|," if mark in line), " ")
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
        values = [number(cell) for cell in cells if cell.strip()]
        if not values or values[0] is None:
            continue
        if len(numbers := [value for value in values if value is not None]) != 2:
            raise GazerigError(f"Line {row} of {path} is {line[:60]!r}. Give a grey code and its cd/m².")
        rows.append(numbers)
    for pairs in rows, [pair[::-1] for pair in rows]:
        if all(code.is_integer() for code, _ in pairs):
            return [(int(code), cd_m2) for code, cd_m2 in pairs]
    raise GazerigError(f"Neither column of {path} holds whole numbers. Give grey codes from 0 to 255.")


def take_readings(screen: Screen, ask: Callable[[int], float]) -> Readings:
    """Fill the screen with each grey in turn, while the terminal asks for its light."""
    from gazerig_stimulus.display import open_display

    def keep_showing(view: View) -> None:
        if "abort" in display.read_keys():
            raise Aborted("It was stopped, and the rig file is unchanged.")
        display.present(view)

    readings = []
    with open_display([screen], "screens") as display:
        for code in CODES:
            display.present(view := View("gamma", background=code / 255))
            readings.append((code, attending(partial(keep_showing, view), 0.05, partial(ask, code))))
    return readings


def enter(path: Path, name: str, readings: Readings) -> None:
    """Put the readings into a rig file, and leave its comments and layout as they are."""
    document = load_rig(path).model_dump()
    index = [screen["name"] for screen in document["screens"]].index(name)
    document["screens"][index]["luminance"] = readings
    wanted, content = parse_rig(document, "these readings"), path.read_bytes()
    encoding = yaml.reader.Reader(content).encoding
    text = content.decode(encoding)
    screen = _values(yaml.compose(text))["screens"].value[index]
    entry = str([list(reading) for reading in wanted.screens[index].luminance or ()])
    if old := _values(screen).get("luminance"):
        last = old
        while isinstance(last, yaml.SequenceNode) and not last.flow_style:
            last = last.value[-1]
        start, end = text.rindex(":", 0, old.start_mark.index) + 1, last.end_mark.index
        text = f"{text[:start]} {entry}{text[end:]}"
    else:
        mark, newline = screen.value[-1][0].start_mark, "\r\n" if "\r\n" in text else "\n"
        gap = ", " if screen.flow_style else newline + " " * mark.column
        text = f"{text[: mark.index]}luminance: {entry}{gap}{text[mark.index :]}"
    with suppress(RigFileError):
        if read_rig(text.encode(encoding), str(path)) == wanted:
            path.write_bytes(text.encode(encoding))
            return
    raise GazerigError(
        f"The layout of {path} could not be kept. Give screen {name} `luminance: {entry}` yourself."
    )


def _values(mapping: Any) -> dict[str, yaml.Node]:
    return {key.value: value for key, value in mapping.value}
