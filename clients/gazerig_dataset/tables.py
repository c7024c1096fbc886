"""A recording as Arrow tables, made batch by batch so that their length costs no memory."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from gazerig_dataset.errors import RecordingError
from gazerig_dataset.pulses import Pulse, pulses
from gazerig_dataset.recording import Recording
from gazerig_dataset.shelf import FOREVER_NS
from gazerig_protocol.messages.acquisition import Bundle, ImuSample, Marker, Pose, Trigger
from gazerig_protocol.messages.base import Message
from gazerig_protocol.messages.gaze import EyeEvent, EyeGaze, Gaze, ScreenPoint
from gazerig_protocol.messages.stimulus import Onset, Stimulus

BATCH_ROWS = 4096

Row = tuple[Any, ...]
Columns = list[tuple[str, pa.DataType]]

_INT, _REAL, _TEXT, _FLAG = pa.int64(), pa.float64(), pa.string(), pa.bool_()
_NO_VECTOR = (None, None, None)


def _reals(*names: str) -> Columns:
    return [(name, _REAL) for name in names]


def _axes(pattern: str, axes: str = "xyz") -> Columns:
    return _reals(*map(pattern.format, axes))


def _prefixed(prefix: str, columns: Columns) -> Columns:
    return [(prefix + name, kind) for name, kind in columns]


_POINT = [("screen", _TEXT), *_axes("{}_px", "xy")]
_RAY = [("reason", _TEXT), *_POINT, *_axes("origin_{}_mm"), *_axes("direction_{}"), ("confidence", _REAL)]
_EYE = [*_RAY, ("pupil_mm", _REAL)]
_GAZE = [("valid", _FLAG), *_RAY, *_prefixed("left_", _EYE), *_prefixed("right_", _EYE)]
_GAZE += [("model", _TEXT), ("calibrated", _FLAG)]
_POSE = [*_reals("yaw_deg", "pitch_deg", "roll_deg"), *_axes("q{}", "wxyz"), ("zeroed", _FLAG)]
_PULSE = [("run", _TEXT), ("pulse", _INT)]


def _point(point: ScreenPoint | None) -> Row:
    return (point.screen, point.x_px, point.y_px) if point else _NO_VECTOR


def _ray(ray: Gaze | EyeGaze) -> Row:
    vectors = *(ray.origin_mm or _NO_VECTOR), *(ray.direction or _NO_VECTOR)
    return ray.reason, *_point(ray.point), *vectors, ray.confidence


def _gaze(gaze: Gaze) -> Row:
    eyes = *_ray(gaze.left), gaze.left.pupil_mm, *_ray(gaze.right), gaze.right.pupil_mm
    return gaze.valid, *_ray(gaze), *eyes, gaze.model, gaze.calibrated


def _pose(pose: Pose | None) -> Row:
    if pose is None:
        return (None,) * len(_POSE)
    return pose.yaw_deg, pose.pitch_deg, pose.roll_deg, *pose.quaternion, pose.zeroed_ns is not None


def _sample(row: Pulse) -> Row:
    gaze = _gaze(row.gaze) if row.gaze else (False, row.reason, *(None,) * (len(_GAZE) - 2))
    if row.bundle is None:
        return row.run, row.pulse, row.lost_at, None, None, *gaze, *_pose(None)
    absent = " ".join(f"{camera}:{why}" for camera, why in row.bundle.absent.items()) or None
    return row.run, row.pulse, None, absent, row.bundle.t_uncertainty_ns, *gaze, *_pose(row.bundle.pose)


def _imu(sample: ImuSample) -> Row:
    vectors = *(sample.acceleration_m_s2 or _NO_VECTOR), *(sample.rate_of_turn_rad_s or _NO_VECTOR)
    return sample.imu, sample.missed, *vectors, *(sample.quaternion or (None,) * 4), *_pose(sample.pose)


def finished_events(recording: Recording, start_ns: int = 0, end_ns: int = FOREVER_NS) -> Iterator[EyeEvent]:
    """Each event once: as it ended, or as it began if the recording does not hold its end."""
    begun: dict[tuple[str, int], EyeEvent] = {}
    for event in recording.messages(EyeEvent, start_ns, end_ns):
        begun[event.kind, event.t_ns] = event
        if event.end_ns is not None:
            yield from (begun.pop(key) for key in list(begun) if key[1] <= event.t_ns)
    yield from begun.values()


def _event(event: EyeEvent) -> Row:
    duration_s = None if event.end_ns is None else (event.end_ns - event.t_ns) / 1e9
    return event.kind, event.end_ns, duration_s, *_point(event.point), event.amplitude_deg


class _Seen(NamedTuple):
    t_ns: int
    cells: Row


def _views(recording: Recording, start_ns: int, end_ns: int) -> Iterator[_Seen]:
    for gaze in recording.messages(Gaze, start_ns, end_ns):
        for side, eye in (("left", gaze.left), ("right", gaze.right)):
            for view in eye.views:
                pupil = view.pupil_px or (None,) * 5
                yield _Seen(
                    gaze.t_ns, (gaze.bundle_run, gaze.pulse, side, view.camera, *pupil, len(view.glints_px))
                )


class Table(NamedTuple):
    kind: type[Message]  #: The topic that its rows come from.
    columns: Columns
    row: Callable[[Any], Row]
    source: Callable[[Recording, int, int], Iterable[Any]] | None = None  #: The topic's messages, if None.


TABLES = {
    "samples": Table(
        Bundle,
        [*_PULSE, ("lost_at", _TEXT), ("absent_frames", _TEXT), ("t_uncertainty_ns", _INT), *_GAZE, *_POSE],
        _sample,
        pulses,
    ),
    "gaze": Table(Gaze, _PULSE + _GAZE, lambda gaze: (gaze.bundle_run, gaze.pulse, *_gaze(gaze))),
    "pose": Table(Bundle, _PULSE + _POSE, lambda bundle: (bundle.run, bundle.pulse, *_pose(bundle.pose))),
    "pupils": Table(
        Gaze,
        [
            *[*_PULSE, ("eye", _TEXT), ("camera", _TEXT)],
            *[*_axes("{}_px", "xy"), *_axes("axis_{}_px", "ab"), ("angle_deg", _REAL), ("glints", _INT)],
        ],
        lambda seen: seen.cells,
        _views,
    ),
    "events": Table(
        EyeEvent,
        [("kind", _TEXT), ("end_ns", _INT), ("duration_s", _REAL), *_POINT, ("amplitude_deg", _REAL)],
        _event,
        finished_events,
    ),
    "markers": Table(Marker, [("text", _TEXT), ("capture", _FLAG)], lambda mark: (mark.text, mark.capture)),
    "triggers": Table(
        Trigger,
        [("line", _TEXT), ("level", _FLAG), ("label", _TEXT), ("t_uncertainty_ns", _INT)],
        lambda edge: (edge.line, edge.level, edge.label, edge.t_uncertainty_ns),
    ),
    "stimuli": Table(
        Stimulus,
        [("phase", _TEXT), *_POINT, *_reals("radius_px", "background")],
        lambda shown: (shown.phase, *_point(shown.target), shown.radius_px, shown.background),
    ),
    "onsets": Table(
        Onset,
        [("stimulus_ns", _INT), ("lag_ns", _INT), ("missed_flips", _INT)],
        lambda onset: (onset.stimulus_ns, onset.lag_ns, onset.missed_flips),
    ),
    "imu": Table(
        ImuSample,
        [
            *[("imu", _TEXT), ("missed", _INT)],
            *_axes("acceleration_{}_m_s2") + _axes("turn_{}_rad_s") + _axes("sensor_q{}", "wxyz") + _POSE,
        ],
        _imu,
    ),
}


def read_table(
    recording: Recording, name: str, start_ns: int = 0, end_ns: int = FOREVER_NS
) -> pa.RecordBatchReader:
    """Every table begins with `t_ns`, on the rig's clock, and `time_s`, from the first bundle."""
    if name not in TABLES:
        raise RecordingError(f"There is no table {name!r}. Choose from {', '.join(TABLES)}.")
    table, zero_ns = TABLES[name], recording.first_ns
    schema = pa.schema([("t_ns", _INT), ("time_s", _REAL), *table.columns])
    if table.source:
        items = table.source(recording, start_ns, end_ns)
    else:
        items = recording.messages(table.kind, start_ns, end_ns)
    rows = ((item.t_ns, (item.t_ns - zero_ns) / 1e9, *table.row(item)) for item in items)
    groups = iter(lambda: list(itertools.islice(rows, BATCH_ROWS)), [])
    return pa.RecordBatchReader.from_batches(schema, (_batch(group, schema) for group in groups))


def _batch(rows: Sequence[Row], schema: pa.Schema) -> pa.RecordBatch:
    columns = zip(zip(*rows, strict=True), schema.types, strict=True)
    return pa.record_batch([pa.array(values, kind) for values, kind in columns], schema=schema)
