"""A dataset's folder: one row for each capture, and the researcher's list of those to leave out."""

import csv
import re
from collections import Counter
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from gazerig_inference.network.card import Person, Preprocessing
from gazerig_inference.network.inputs import input_fields
from gazerig_protocol.errors import GazerigError
from gazerig_protocol.messages.base import Record
from gazerig_protocol.rig import Rig
from gazerig_protocol.rigfile import parse_rig

VERSION = 1
MAX_CAPTURES = 1_000_000
CONTENTS_FILE, ROWS_FILE, EXCLUDE_FILE = "dataset.json", "captures.npy", "exclude.csv"
TRAINING, VALIDATION, TEST = range(3)  #: Validation is a tenth of the paper's 70% for training.
Rows = NDArray[Any]

_MAX_LIST_BYTES = 64 << 20
_SPAN = re.compile(r"#?(\d{1,9})(?:\.0+)?(?:\s*[-\u2013]\s*(\d{1,9}))?(?:\s+\D.*)?", re.DOTALL)


class DatasetError(GazerigError):
    """A dataset cannot be built or used."""


class Contents(Record, frozen=True):
    version: int
    rig: dict[str, Any]
    preprocessing: Preprocessing
    simulated: bool
    people: list[Person]
    recordings: list[str]


def row_type(rig: Rig) -> np.dtype[np.void]:
    """`reason` says why a capture was screened out, and is empty if it was not."""
    about = [("person", "i4"), ("recording", "i4"), ("t_ns", "i8"), ("split", "u1"), ("reason", "S24")]
    return np.dtype([*about, ("screen", "i8"), ("pixel", "f4", (2,)), *input_fields(rig)], align=True)


class Dataset:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        try:
            fields = msgspec.json.decode((folder / CONTENTS_FILE).read_bytes(), type=dict)
            if fields.get("version") != VERSION:
                raise ValueError(f"its version is {fields.get('version')!r:.20}, not {VERSION}")
            self.contents = msgspec.convert(fields, Contents)
            self.rows: Rows = np.load(folder / ROWS_FILE, mmap_mode="r")
        except (FileNotFoundError, NotADirectoryError, EOFError, ValueError) as error:
            raise DatasetError(
                f"{folder} is not a whole dataset ({error}). Make one from recordings with `gazerig dataset`."
            ) from None
        self.rig = parse_rig(self.contents.rig, f"the rig in {folder}")
        self.names = [person.name for person in self.contents.people]
        self.reasons = self.rows["reason"].astype(str)
        self.reasons[read_exclusions(folder / EXCLUDE_FILE, len(self.rows)) & (self.reasons == "")] = (
            "excluded"
        )

    def counts(self, person: str | None = None) -> Counter[str]:
        """Captures by the reason that they are left out, or `kept`."""
        reasons = (
            self.reasons if person is None else self.reasons[self.rows["person"] == self.names.index(person)]
        )
        return Counter(reason or "kept" for reason in reasons.tolist())

    def choose(self, people: list[str], *splits: int) -> NDArray[np.int64]:
        """The numbers of these people's usable captures."""
        theirs = np.isin(self.rows["person"], [self.names.index(name) for name in people])
        return np.flatnonzero(theirs & np.isin(self.rows["split"], splits) & (self.reasons == ""))


def read_exclusions(path: Path, captures: int) -> NDArray[np.bool_]:
    """Each line begins with a capture's number or a range of them. Lines before the first are headings."""
    excluded, begun = np.zeros(captures, bool), False
    if not path.exists():
        return excluded
    if path.stat().st_size > _MAX_LIST_BYTES:
        raise DatasetError(f"{path} is over {_MAX_LIST_BYTES >> 20} MiB. Keep only the captures' numbers.")
    text = path.read_text("utf-8-sig", "replace")
    if "\0" in text:
        raise DatasetError(f"{path} is not UTF-8 text. Save it as CSV (UTF-8).")
    lines = csv.reader(re.sub(r"[;\t]", ",", text).splitlines(), skipinitialspace=True)
    for cells in lines:
        first, *rest = [cell.strip() for cell in cells if cell.strip()] or [""]
        span = _SPAN.fullmatch(first)
        heading = not begun and not first[:1].isdigit() and not any(cell[:1].isdigit() for cell in rest)
        if not span and (not first or first.startswith("#") or heading):
            continue
        low, high = (int(span[1]), int(span[2] or span[1])) if span else (1, 0)
        if not low <= high < captures or any(map(_SPAN.fullmatch, rest[:1])):
            raise DatasetError(
                f"{path}, line {lines.line_num}: {', '.join(cells)!r:.40} is not one capture of 0 to "
                f"{captures - 1}. Begin each line with one number or a range such as 120-135, then any note."
            )
        excluded[low : high + 1], begun = True, True
    return excluded
