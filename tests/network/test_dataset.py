"""From recordings to a dataset."""

import csv
import math
import shutil

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from gazerig_dataset import Recording, RecordingError
from gazerig_inference.network import haar
from gazerig_inference.network.building import build
from gazerig_inference.network.card import Preprocessing
from gazerig_inference.network.dataset import TEST, Dataset, DatasetError, read_exclusions
from gazerig_inference.network.inputs import Reader, thresholded
from gazerig_inference.network.presses import Press
from gazerig_inference.screens import unit
from gazerig_protocol.directions import angle_deg
from gazerig_protocol.messages.gaze import ScreenPoint
from gazerig_protocol.messages.truth import Truth
from inference.sitting import Sitting, anywhere, measured
from support import recordings


def test_what_is_screened_out_is_what_the_simulator_knows_to_be_bad(dataset):
    truths = {
        (number, truth.t_ns): truth
        for number, folder in enumerate(dataset.contents.recordings)
        for truth in Recording(folder).messages(Truth)
    }
    good, bad = [], []
    for row, reason in zip(dataset.rows, dataset.reasons, strict=True):
        truth = truths[row["recording"], row["t_ns"]]
        toward = unit(dataset.rig.screens[row["screen"]].point_mm(*row["pixel"]) - truth.origin_mm)
        off_deg = angle_deg(toward, np.array(truth.direction))
        if off_deg > 4:
            bad.append(reason)
        elif truth.eyes_open and off_deg < 1:
            good.append(reason)
        assert reason != "eyes_closed" or not truth.eyes_open or off_deg > 4
    assert len(bad) > 2 and all(bad)
    assert good.count("") > 0.96 * len(good)
    assert dataset.counts()["eyes_closed"] > 5
    with (dataset.folder / "screened.csv").open() as file:
        assert {int(line["capture"]) for line in csv.DictReader(file)} == set(np.flatnonzero(dataset.reasons))
    assert cv2.imread(str(dataset.folder / "contact-sheet.png")).std() > 20
    assert not dataset.folder.stat().st_mode & 0o007


def test_the_split_is_seventy_to_thirty():
    splits = [Press("", t_ns, ScreenPoint("a", t_ns % 2560, 5), 1, None).split for t_ns in range(5000)]
    assert splits.count(TEST) == pytest.approx(1500, abs=100)


def test_a_researcher_excludes_more(dataset, tmp_path):
    shutil.copytree(dataset.folder, folder := tmp_path / "copy")
    first, second = np.flatnonzero(dataset.reasons == "")[:2]
    with (folder / "exclude.csv").open("a") as file:
        file.write(f"{first},hair in the way\n{second}\n")
    assert Dataset(folder).counts() - dataset.counts() == {"excluded": 2}


@given(
    separator=st.sampled_from([",", ";", "\t", ", ", " "]),
    ending=st.sampled_from(["\n", "\r\n", "\r", "\n\n", "\n,,\n"]),
    top=st.sampled_from(["", "\ufeff", "Captures to leave out\n\nCapture,Note\n", "# 3 more\n"]),
)
def test_the_list_may_be_typed_in_many_ways(tmp_path_factory, separator, ending, top):
    path = tmp_path_factory.getbasetemp() / "exclude.csv"
    lines = [f"7{separator}blink 2", " 10 - 12", f'"3"{separator}"café, dark"', "14.0"]
    path.write_text(top + ending.join(lines), newline="")
    assert np.flatnonzero(read_exclusions(path, 20)).tolist() == [3, 7, 10, 11, 12, 14]


@pytest.mark.parametrize("line", ["20", "9-4", "3, 4, 5", "3 4", "1,234", "12a", "twelve"])
def test_an_unclear_line_of_the_list_is_named(tmp_path, line):
    (tmp_path / "exclude.csv").write_text(f"capture\n1\n{line}\n")
    with pytest.raises(DatasetError, match="line 3"):
        read_exclusions(tmp_path / "exclude.csv", 20)


def test_numbers_in_the_second_column_are_not_passed_over(tmp_path):
    (tmp_path / "exclude.csv").write_text("note,capture\nhair,7\n")
    with pytest.raises(DatasetError, match="line 2"):
        read_exclusions(tmp_path / "exclude.csv", 20)


def test_unsuitable_recordings_are_refused_and_leave_nothing(lab, gazerig, tmp_path):
    gazerig("synthesize", tmp_path / "in" / "infant", "--config", "infant", "--captures", 1)
    recordings.write_session(tmp_path / "in" / "plain", recordings.small_rig(), 3)
    for sources, cause in (
        ([tmp_path / "nowhere"], "no recording"),
        ([tmp_path / "in" / "plain"], "no captures"),
        ([lab / "recordings", tmp_path / "in"], "cameras and leds and screens and imu differ"),
    ):
        with pytest.raises(DatasetError, match=cause):
            build(sources, tmp_path / "out", Preprocessing())
    with pytest.raises(RecordingError, match="never overwrites"):
        build([lab / "recordings"], lab / "dataset", Preprocessing())
    assert [path.name for path in tmp_path.iterdir()] == ["in"]


def test_the_three_thresholds():
    crops = np.resize(np.array([0, 100, 200, 201, 255], np.uint8), (2, 64, 64))
    assert thresholded(crops, "binary", 200)[0, 0, :5].tolist() == [0, 0, 0, 255, 255]
    assert thresholded(crops, "truncate", 200)[0, 0, :5].tolist() == [0, 128, 255, 255, 255]
    assert thresholded(crops, "to-zero", 200)[0, 0, :5].tolist() == [0, 128, 255, 0, 0]


def test_the_haar_cascades_find_the_eyes_of_a_real_face(shared_data):
    picture = cv2.imread(str(shared_data / "eyes/faces_neepu/905_5_orig.jpg"), cv2.IMREAD_GRAYSCALE)
    frame = cv2.resize(
        cv2.copyMakeBorder(picture, 140, 140, 100, 100, cv2.BORDER_REPLICATE), None, fx=4, fy=4
    )
    left, right = haar.find_eyes(frame)
    assert math.dist(left[:2], (4 * 337, 4 * 259)) < 60 and math.dist(right[:2], (4 * 221, 4 * 260)) < 60
    assert haar.find_eyes(np.full((512, 512), 90, np.uint8)) is None


def test_both_finders_crop_the_same_eyes(reference_rig):
    sitting = Sitting(measured(reference_rig), 4, zeroed=True, glasses=False, head_range_mm=0)
    sitting.look(ScreenPoint("middle", 1280, 300), [], samples=1)
    header, _ = sitting.film()
    for finder in ("gazerig", "haar"):
        for crop in (
            Reader(sitting.rig, "both", finder, ["crops"]).read(header, sitting.frames).inputs["crops"]
        ):
            darkest = cv2.minMaxLoc(cv2.blur(crop, (5, 5)))[2]
            assert math.dist(darkest, (32, 32)) < 10


@pytest.mark.parametrize("drift_deg_min", [1, -1.5])
def test_yaw_stays_true_through_twenty_minutes_of_drift(reference_rig, drift_deg_min):
    sitting = Sitting(measured(reference_rig), 3, zeroed=True, glasses=False)
    reader, errors_deg = Reader(sitting.rig, "both", "gazerig", ()), []
    for target in anywhere(sitting.rig, np.random.default_rng(0), 80):
        sitting.show(target)
        sitting.wait(15)
        header, _ = sitting.film()
        true_deg = header.pose.yaw_deg
        pose = replace(header.pose, yaw_deg=true_deg + drift_deg_min * header.t_ns / 60e9)
        if inputs := reader.read(replace(header, pose=pose), sitting.frames).inputs:
            errors_deg.append(inputs["head_deg"][2] - true_deg)
        reader.person.study()
    assert len(errors_deg) > 60 and np.std(errors_deg) < 1.5 and np.abs(errors_deg).max() < 5
