from typing import NamedTuple


class Finding(NamedTuple):
    subject: str
    seen: str
    fix: str | None = None  #: None if all is well.
