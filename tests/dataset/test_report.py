import math
import re

import ETDQualitizer
import numpy as np
import pandas as pd
import pytest

from gazerig_dataset import Recording
from gazerig_dataset.quality import measure
from gazerig_dataset.report import render
from gazerig_protocol.messages.gaze import EyeGaze, ScreenPoint
from gazerig_protocol.rig import Screen
from support.recordings import add_bundle, bundle, small_rig, write_session, writing

# Turned and off centre, so that the test also covers the change of frame.
SCREEN = Screen(
    name="s", output="o", size_px=(1920, 1080), size_mm=(528, 297), centre_mm=(90, 20, 5), yaw_deg=30
)
EYE_MM = SCREEN.centre_mm + 650 * SCREEN.rotation[:, 2]
RIG = small_rig()


def from_centre(x_px, y_px):
    return ScreenPoint("s", x_px + 959.5, y_px + 539.5)


def looking_at(point, origin_mm=EYE_MM):
    if math.isnan(point.x_px):
        return EyeGaze("no_pupil")
    toward = SCREEN.point_mm(point.x_px, point.y_px) - origin_mm
    return EyeGaze(None, point, tuple(origin_mm), tuple(toward / np.linalg.norm(toward)))


def compare_with_the_reference(table):
    theirs = ETDQualitizer.compute_data_quality_from_validation(
        table, "pixels", ETDQualitizer.ScreenConfiguration(528, 297, 1920, 1080, 650), include_data_loss=True
    )
    assert len(theirs)
    for (eye, target_id), expected in theirs.iterrows():
        rows = table[table.target_id == target_id]
        samples = [
            looking_at(from_centre(x, y)) for x, y in zip(rows[f"{eye}_x"], rows[f"{eye}_y"], strict=True)
        ]
        ours = measure(SCREEN, from_centre(rows.tar_x.iloc[0], rows.tar_y.iloc[0]), samples)
        found = ours.accuracy_deg, ours.rms_s2s_deg, ours.std_deg, ours.bcea_deg2, 100 * ours.invalid_share
        assert found == pytest.approx(
            tuple(expected[["accuracy", "rms_s2s", "std", "bcea", "data_loss"]]), 1e-6
        )


def test_metrics_match_etdqualitizer_on_commercial_trackers(shared_data):
    paths = sorted((shared_data / "eyes" / "series_validation").glob("*.tsv"))
    assert paths
    for path in paths:
        compare_with_the_reference(pd.read_csv(path, sep="\t"))


def test_metrics_match_etdqualitizer_with_gaps():
    x, y = np.random.default_rng(0).normal((-400, 310), (6, 3), (200, 2)).T
    x[40:60] = y[40:60] = np.nan
    columns = {
        "timestamp": np.arange(200.0),
        "left_x": x,
        "left_y": y,
        "target_id": 1,
        "tar_x": -420,
        "tar_y": 300,
    }
    compare_with_the_reference(pd.DataFrame(columns))


def test_a_moving_head_is_not_imprecision():
    target = from_centre(300, -200)
    quality = measure(SCREEN, target, [looking_at(target, EYE_MM + step) for step in range(20)])
    assert (quality.accuracy_deg, quality.rms_s2s_deg) == pytest.approx((0, 0), abs=1e-9)


def test_the_page_is_self_contained_and_keeps_text_as_text(tmp_path):
    page = render(Recording(write_session(tmp_path / "r", RIG, 250, subject="<script>x</script>")))
    assert "<script>" not in page
    assert re.findall(r'(?:src|href)="(.{10})', page) == ["data:image"] * 3
    # Gaze is straight ahead, and the target is 65.2 mm left of the centre and 4.6 mm above it, at 600 mm.
    assert "<b>6.21°</b>accuracy" in page
    assert "at 90.00 Hz" in page


def test_a_recording_without_gaze_still_gets_a_page(tmp_path):
    with writing(tmp_path / "r", RIG) as out:
        add_bundle(out, RIG, bundle(RIG, 0))
    assert "holds no valid gaze" in render(Recording(tmp_path / "r"))
