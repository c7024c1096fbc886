"""Acuity tests in recordings, and their printable page."""

import datetime
from collections.abc import Sequence
from importlib.resources import files

import jinja2

from gazerig_dataset.acuity import norms, wording
from gazerig_dataset.errors import RecordingError
from gazerig_dataset.recording import Recording
from gazerig_protocol.messages.acuity import Acuity

MOST_TESTS = 12  #: On one page.


def tests_in(*recordings: Recording) -> list[Acuity]:
    """Each test as far as it got. One that outlived a failed recording spans several."""
    latest: dict[int, Acuity] = {}
    for recording in recordings:
        for acuity in recording.messages(Acuity):
            if acuity.t_ns >= latest.get(acuity.began_ns, acuity).t_ns:
                latest[acuity.began_ns] = acuity
    return list(latest.values())


def render(tests: Sequence[Acuity]) -> str:
    """One child's tests, as a self-contained page."""
    from gazerig_dataset.acuity import figures

    if not 0 < len(tests) <= MOST_TESTS:
        raise RecordingError(f"A page shows 1 to {MOST_TESTS} acuity tests, and there are {len(tests)}.")
    if len(subjects := {test.subject for test in tests}) > 1:
        raise RecordingError(f"These tests are of {len(subjects)} subjects. Make a page for each child.")
    pages = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    pages.filters["utc"] = lambda ns: (
        f"{datetime.datetime.fromtimestamp(ns / 1e9, datetime.timezone.utc):%Y-%m-%d %H:%M} UTC"
    )
    page = pages.from_string((files(__name__) / "page.html").read_text(encoding="utf-8"))
    return page.render(tests=tests, figures=figures, norms=norms, wording=wording)
