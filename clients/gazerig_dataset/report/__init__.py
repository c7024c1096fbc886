"""One self-contained HTML page on a recording's quality."""

import datetime
import math
from collections import deque
from collections.abc import Callable
from importlib.resources import files
from pathlib import Path

import jinja2

from gazerig_dataset.access import refuse_taken, replacing
from gazerig_dataset.accounts import account_all
from gazerig_dataset.errors import RecordingError
from gazerig_dataset.progress import Progress, silent
from gazerig_dataset.quality import EYES
from gazerig_dataset.recording import Recording
from gazerig_dataset.report import figures
from gazerig_dataset.report.survey import Survey
from gazerig_dataset.verify import ending_faults
from gazerig_dataset.writer import explain
from gazerig_protocol.messages.gaze import Calibration

METRICS = ("accuracy_deg", "rms_s2s_deg", "std_deg", "bcea_deg2", "invalid_share")
_MOST_CALIBRATIONS = 20


def write_page(path: Path, render: Callable[[], str]) -> None:
    """A taken name is refused before the work of rendering."""
    if path.is_dir():
        raise RecordingError(f"{path} is a folder. Name a file, such as report.html.")
    refuse_taken(path)
    page = render()
    try:
        with replacing(path) as file:
            file.write(page.encode())
    except OSError as error:
        raise RecordingError(explain(error, path)) from None


def render(recording: Recording, progress: Progress = silent) -> str:
    survey, manifest, rig = Survey(recording, progress), recording.manifest, recording.rig
    pages = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    pages.filters["fixed"] = _fixed
    began_s = (manifest.wall_ns + recording.first_ns - manifest.start_ns) / 1e9
    return pages.from_string((files(__name__) / "page.html").read_text(encoding="utf-8")).render(
        name=recording.folder.absolute().name,
        manifest=manifest,
        rig=rig,
        survey=survey,
        first_ns=recording.first_ns,
        began=datetime.datetime.fromtimestamp(began_s, datetime.timezone.utc),
        distance_mm=min(math.dist(screen.centre_mm, rig.subject_mm) for screen in rig.screens),
        faults=list(ending_faults(recording)),
        accounts=account_all(recording, recording.pictures.written, progress),
        calibrations=deque(recording.messages(Calibration), _MOST_CALIBRATIONS),
        means={eye: {metric: _mean(survey, eye, metric) for metric in METRICS} for eye in EYES},
        screens_figure=survey.valid and figures.gaze_on_screens(rig, survey),
        time_figure=survey.valid and figures.over_time(survey),
        offsets_figure=survey.targets and figures.offsets(survey),
    )


def _mean(survey: Survey, eye: str, metric: str) -> float:
    values = [value for _, scores in survey.targets if not math.isnan(value := getattr(scores[eye], metric))]
    return sum(values) / len(values) if values else math.nan


def _fixed(value: float | None, digits: int = 2, unit: str = "") -> str:
    return "n/a" if value is None or math.isnan(value) else f"{value:,.{digits}f}{unit}"
