"""What the BIDS files say about themselves."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

from gazerig_dataset.recording import Recording
from gazerig_protocol.messages.gaze import Calibration, Gaze
from gazerig_protocol.rig import Rig, Screen

EYES = {"eye1": "left", "eye2": "right", "eye3": "cyclopean"}
SUBJECT_KEY = "RecordedSubject"
EVENT_COLUMNS = ("onset", "duration", "trial_type", "text", "target_x", "target_y")
README = """Eye tracking and head motion, recorded and exported with gazerig.

Within a run, all times are seconds from its first camera exposure. Screen coordinates place the rig's screens
side by side from the subject's left; each events.json lists the screens with their true places and angles.
"""
PHYSIO_EVENTS = {
    "Columns": ["onset", "duration", "trial_type"],
    "OnsetSource": "timestamp",
    "Description": "Fixations, saccades and blinks, detected online in the combined gaze.",
    "trial_type": {"Description": "fixation, saccade or blink"},
}


def _left_to_right(rig: Rig) -> list[Screen]:
    return sorted(rig.screens, key=lambda screen: screen.centre_mm[0])


def screen_places(rig: Rig) -> dict[str, tuple[int, int]]:
    """BIDS knows one screen, so ours stand side by side. By name: a screen's number and its first column."""
    screens = _left_to_right(rig)
    lefts = itertools.accumulate((screen.size_px[0] for screen in screens), initial=0)
    return {screen.name: place for screen, place in zip(screens, enumerate(lefts, 1), strict=False)}


def dataset(recording: Recording, name: str) -> dict[str, Any]:
    made_by = {"Name": "gazerig", "Version": recording.manifest.versions["gazerig"]}
    return {"Name": name, "BIDSVersion": "1.11.0", "DatasetType": "raw", "GeneratedBy": [made_by]}


def _common(recording: Recording) -> dict[str, Any]:
    manifest = recording.manifest
    return {
        "TaskName": manifest.task or "unnamed",
        "SoftwareVersions": f"gazerig {manifest.versions['gazerig']}",
        "Simulated": manifest.simulated,
    }


def physio(recording: Recording, eye: str, first_ns: int) -> dict[str, Any]:
    rig, sample = recording.rig, next(recording.messages(Gaze), None)
    fields = _common(recording) | {
        "PhysioType": "eyetrack",
        "RecordedEye": eye,
        "SampleCoordinateSystem": "gaze-on-screen",
        "SamplingFrequency": recording.manifest.rate_hz,
        "StartTime": (first_ns - recording.first_ns) / 1e9,
        "Columns": ["timestamp", "x_coordinate", "y_coordinate", "pupil_size", "screen"],
        "timestamp": {"Description": "Middle of the exposure", "Units": "s"},
        "x_coordinate": {"Description": "Gaze across the screens, set side by side", "Units": "pixel"},
        "y_coordinate": {"Description": "Gaze down from the top of the screen", "Units": "pixel"},
        "pupil_size": {"Description": "Pupil diameter", "Units": "mm"},
        "screen": {"Description": "The screen looked at, counted from 1 on the subject's left"},
        "Manufacturer": "gazerig",
        "ManufacturersModelName": rig.name,
        "EyeTrackingMethod": f"P-CR, {sample.model} model" if sample else "P-CR",
        "PupilFitMethod": "ellipse",
        "RawDataFilters": "none",
        "EyeTrackerDistance": min(math.dist(c.position_mm, rig.subject_mm) for c in rig.cameras) / 1000,
    }
    results = list(recording.messages(Calibration))
    if fits := [result for result in results if result.kind == "calibration" and result.accepted]:
        places = screen_places(rig)
        targets = [point.target for point in fits[-1].points]
        fields["CalibrationCount"], fields["CalibrationUnit"] = len(fits), "pixel"
        fields["CalibrationType"] = f"{len(targets)} points"
        fields["CalibrationPosition"] = [[places[t.screen][1] + t.x_px, t.y_px] for t in targets]
        # A validation measures the error; the fit's own residuals only stand in for one.
        since = results[results.index(fits[-1]) :]
        judged = [result for result in since if result.kind == "validation"] or fits
        key = {"left": "left_deg", "right": "right_deg", "cyclopean": "error_deg"}[eye]
        if errors := [error for point in judged[-1].points if (error := getattr(point, key)) is not None]:
            fields["AverageCalibrationError"] = sum(errors) / len(errors)
            fields["MaximalCalibrationError"] = max(errors)
    return fields


def events(recording: Recording) -> dict[str, Any]:
    rig, screens = recording.rig, _left_to_right(recording.rig)
    return _common(recording) | {
        "trial_type": {"Description": "A stimulus phase, `marker`, or an edge on a trigger line"},
        "text": {"Description": "A marker's text or a trigger's label"},
        "target_x": {"Description": "The target, in the coordinates of gaze", "Units": "pixel"},
        "target_y": {"Description": "The target, in the coordinates of gaze", "Units": "pixel"},
        "StimulusPresentation": {
            "ScreenDistance": min(math.dist(screen.centre_mm, rig.subject_mm) for screen in screens) / 1000,
            "ScreenOrigin": ["top", "left"],
            "ScreenRefreshRate": screens[0].refresh_hz,
            "ScreenResolution": [sum(s.size_px[0] for s in screens), max(s.size_px[1] for s in screens)],
            "ScreenSize": [
                sum(s.size_mm[0] for s in screens) / 1000,
                max(s.size_mm[1] for s in screens) / 1000,
            ],
        },
        SUBJECT_KEY: recording.manifest.subject,
        "Screens": [screen.model_dump(mode="json") for screen in screens],
    }


def motion_channels(imu: str) -> Iterator[tuple[str, ...]]:
    yield "name", "component", "type", "tracked_point", "units", "description"
    for kind, units in (("ACCEL", "m/s^2"), ("GYRO", "rad/s")):
        for axis in "xyz":
            yield f"{imu}_{kind.lower()}_{axis}", axis, kind, imu, units, "In the sensor's axes"
    frame = "the rig's frame: x right, y up, z towards the subject" if imu == "head" else "East-North-Up"
    for axis in "xyzw":
        yield f"{imu}_quat_{axis}", f"quat_{axis}", "ORNT", imu, "n/a", f"Orientation in {frame}"
    yield f"{imu}_latency", "n/a", "LATENCY", imu, "s", "From the run's first camera exposure"


def motion(recording: Recording, imu: str, rate_hz: int) -> dict[str, Any]:
    return _common(recording) | {
        "SamplingFrequency": rate_hz,
        "TrackingSystemName": f"IMU on the {imu}",
        "Manufacturer": "Xsens",
        "MissingValues": "n/a",
        "TrackedPointsCount": 1,
        "MotionChannelCount": 11,
        "ACCELChannelCount": 3,
        "GYROChannelCount": 3,
        "ORNTChannelCount": 4,
        "LATENCYChannelCount": 1,
    }
