"""Convert a recording for other programs."""

import importlib
import os
import secrets
import shutil
from pathlib import Path

from gazerig_dataset.access import close_to_others, create_folder, refuse_taken
from gazerig_dataset.errors import RecordingError
from gazerig_dataset.progress import Progress, silent
from gazerig_dataset.recording import Recording
from gazerig_dataset.writer import explain

#: The module with `write_FORMAT(recording, draft, out, progress)`, imported only when it is needed.
FORMATS = {"parquet": "flat", "csv": "flat", "video": "video", "bids": "bids"}


def export(recording: Recording, out: Path, format_name: str, progress: Progress = silent) -> list[Path]:
    """Write into the folder `out`, or only the samples if it is named like `gaze.csv`. Returns the files.

    They are drafted beside it and moved in at the end, so an interrupted export never passes for a whole one.
    """
    if format_name not in FORMATS:
        raise RecordingError(f"There is no format {format_name!r}. Choose from {', '.join(FORMATS)}.")
    if (ending := out.suffix[1:].lower()) in FORMATS and ending != format_name:
        raise RecordingError(f"{out} is named like a {ending} file. Leave out --format, or rename it.")
    out = out.absolute()
    one_file = FORMATS[format_name] == "flat" and out.suffix.lower() == f".{format_name}" and not out.is_dir()
    if not (format_name == "bids" and (out / "dataset_description.json").exists()):
        refuse_taken(out)
    draft = (out if out.is_dir() else out.parent) / f".export-{secrets.token_hex(4)}"
    create_folder(draft)
    try:
        module = importlib.import_module(f"{__name__}.{FORMATS[format_name]}")
        getattr(module, f"write_{format_name}")(recording, draft, out, progress)
        files = sorted(path for path in draft.rglob("*") if path.is_file())
        return [_publish(path, out if one_file else out / path.relative_to(draft)) for path in files]
    except OSError as error:
        raise RecordingError(explain(error, out)) from None
    finally:
        shutil.rmtree(draft)


def _publish(draft: Path, path: Path) -> Path:
    if not path.parent.exists():
        create_folder(path.parent)
    if os.path.lexists(path):
        refuse_taken(path)
    close_to_others(draft, path.parent)
    return draft.rename(path)
