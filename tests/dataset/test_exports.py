import csv
import gzip
import json
import shutil
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import PIL.Image
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gazerig_dataset import Recording, RecordingError
from gazerig_dataset.export import export
from gazerig_dataset.footage import import_footage
from gazerig_dataset.manifest import Loss
from gazerig_dataset.recording import recordings_under
from gazerig_dataset.verify import verify
from gazerig_protocol.messages.gaze import EyeGaze
from support.recordings import add_bundle, bundle, gaze, pixels, small_rig, time_of, write_session, writing

RIG = small_rig(32, 24)
FORMULA = '=HYPERLINK("x")\tcafé,\n2'


@pytest.fixture(scope="module")
def session(tmp_path_factory):
    folder = tmp_path_factory.mktemp("exports") / "session"
    return Recording(write_session(folder, RIG, 250, FORMULA, subject="sub-../P 1", task="look"))


@pytest.fixture
def gappy(tmp_path):
    """Pulses 3 and 4 were lost on the bus, 6 is a blink, 7 has no gaze, 8 lacks a camera, 9 just vanished."""
    blink = {
        "reason": "eyes_closed",
        "point": None,
        "left": EyeGaze("no_pupil"),
        "right": EyeGaze("no_pupil"),
    }
    with writing(tmp_path / "gappy", RIG) as out:
        for pulse in (0, 1, 2, 5, 6, 7, 8, 10):
            header = bundle(RIG, pulse)
            if pulse == 8:
                del header.frames["left"]
                header.absent["left"] = "missed_trigger"
            add_bundle(out, RIG, header)
            if pulse != 7:
                out.add(gaze(header, seq=pulse - (pulse > 7), **blink if pulse == 6 else {}))
        for topic, run in (("bundle", "a"), ("gaze", "g")):
            out.add(Loss(t_ns=time_of(5), topic=topic, stage="transport", of_run=run, first=3, count=2))
    return Recording(tmp_path / "gappy")


def test_tables_hold_what_was_written(session):
    row = session.gaze.slice(7, 1).to_pylist()[0]
    assert (row["pulse"], row["x_px"], row["left_x_px"], row["right_pupil_mm"]) == (7, 107, 102, 4)
    assert session.pose["yaw_deg"][30].as_py() == 3
    assert session.markers["text"].to_pylist() == [FORMULA]
    assert session.events.select(["kind", "end_ns"]).to_pylist() == [
        {"kind": "fixation", "end_ns": time_of(20)}
    ]
    assert session.table("gaze", time_of(100), time_of(102))["pulse"].to_pylist() == [100, 101, 102]


@pytest.mark.parametrize(("kind", "read"), [("csv", pd.read_csv), ("parquet", pd.read_parquet)])
def test_each_pulse_has_a_row_and_each_gap_a_reason(gappy, tmp_path, kind, read):
    export(gappy, tmp_path / "out", kind)
    rows = read(tmp_path / "out" / f"samples.{kind}")
    assert rows.pulse.tolist() == list(range(11))
    assert rows.t_ns.tolist() == [time_of(pulse) for pulse in range(11)]
    assert rows.reason.dropna().to_dict() == {
        3: "lost_in_transport",
        4: "lost_in_transport",
        6: "eyes_closed",
        7: "no_gaze",
        9: "lost_in_file",
    }
    assert rows.absent_frames.dropna().to_dict() == {8: "left:missed_trigger"}
    assert rows.x_px[rows.valid].tolist() == [100, 101, 102, 105, 108, 110]


def test_every_loss_has_its_stage(gappy):
    streams = verify(gappy).as_dict()["streams"]
    assert streams["bundle"] == {"stored": 8, "lost": {"transport": 2, "file": 1}}
    assert streams["gaze"] == {"stored": 7, "lost": {"transport": 2, "inference": 1, "file": 1}}
    assert streams["frames"] == {"stored": 23, "lost": {"missed_trigger": 1}}
    assert verify(gappy).as_dict()["incomplete"] == 1


def test_a_marker_stays_text_in_a_spreadsheet(session, tmp_path):
    export(session, tmp_path / "out", "csv")
    with (tmp_path / "out" / "markers.csv").open(newline="", encoding="utf-8") as file:
        assert [row["text"] for row in csv.DictReader(file)] == ["'" + FORMULA]


def test_an_export_never_overwrites_and_leaves_nothing_when_it_fails(session, tmp_path):
    assert export(session, tmp_path / "gaze.csv", "csv") == [tmp_path / "gaze.csv"]
    with pytest.raises(RecordingError, match="never overwrites"):
        export(session, tmp_path / "gaze.csv", "csv")

    def interrupt(*_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        export(session, tmp_path / "out", "parquet", interrupt)
    assert [path.name for path in tmp_path.iterdir()] == ["gaze.csv"]


def test_bids_passes_the_validator_with_the_right_values(session, gappy, tmp_path):
    out = tmp_path / "study"
    for recording in (session, session, gappy):
        export(recording, out, "bids")
    stem = out / "sub-P1" / "beh" / "sub-P1_task-look_run-2"

    def rows(name):
        with gzip.open(name, "rt") as file:
            return [line.split("\t") for line in file.read().splitlines()]

    assert rows(f"{stem}_recording-eye1_physio.tsv.gz")[0] == ["0.0", "2655.0", "201.0", "3.0", "2"]
    assert rows(f"{stem}_recording-eye2_physio.tsv.gz")[0] == ["0.0", "2665.0", "199.0", "4.0", "2"]
    gaps = [row[1] == "n/a" for row in rows(next(out.glob("sub-unnamed/beh/*eye3_physio.tsv.gz")))]
    assert np.flatnonzero(gaps).tolist() == [3, 4, 6, 7, 9]
    # The validator does not insist on these two.
    assert json.loads(Path(f"{stem}_events.json").read_text())["StimulusPresentation"]["ScreenSize"] == [
        1.791,
        0.336,
    ]
    sidecar = json.loads(Path(f"{stem}_recording-eye1_physio.json").read_text())
    assert (sidecar["RecordedEye"], sidecar["x_coordinate"]["Units"]) == ("left", "pixel")
    names = pd.read_csv(next(out.glob("*/motion/*run-1_channels.tsv")), sep="\t").name
    motion = pd.read_csv(next(out.glob("*/motion/*run-1_motion.tsv")), sep="\t", names=names)
    assert (len(motion), motion.head_quat_w[0], motion.head_quat_y[0], motion.head_accel_z[0]) == (
        1000,
        0.8,
        0.6,
        9.8,
    )
    validator = shutil.which("bids-validator-deno", path=Path(sys.executable).parent)
    result = subprocess.run([validator, out, "--json"], capture_output=True, text=True)
    issues = json.loads(result.stdout)["issues"]["issues"]
    assert ([issue for issue in issues if issue["severity"] == "error"], result.returncode) == ([], 0)


def test_video_is_lossless_and_comes_back_with_its_gaps(gappy, tmp_path):
    export(gappy, tmp_path / "out", "video")
    table = pd.read_csv(tmp_path / "out" / "frames.csv").query("camera == 'left'")
    assert table.pulse.tolist() == [0, 1, 2, 5, 6, 7, 10]
    video = cv2.VideoCapture(str(tmp_path / "out" / "left.mkv"))
    for pulse in table.pulse:
        assert np.array_equal(video.read()[1][..., 0], pixels(RIG.cameras[0], pulse))
    videos = [tmp_path / "out" / f"{camera.name}.mkv" for camera in RIG.cameras]
    assert import_footage(videos, tmp_path / "back") == 8
    for before, after in zip(gappy.bundles(), (back := Recording(tmp_path / "back")).bundles(), strict=True):
        assert list(after.frames) == list(before.frames)
        assert all(np.array_equal(after.frames[name], before.frames[name]) for name in before.frames)
        assert after.t_ns - back.first_ns == pytest.approx(before.t_ns - gappy.first_ns, abs=1e6)


def test_image_folders_are_read_as_people_save_them(tmp_path):
    folder = tmp_path / "2 eyes"
    folder.mkdir()
    PIL.Image.fromarray(np.full((20, 30), 1, np.uint8)).save(folder / "f1.png")
    PIL.Image.fromarray(np.full((20, 30, 3), 2, np.uint8)).save(folder / "F2.BMP")
    PIL.Image.fromarray(np.full((10, 30), 200 * 257, np.uint16)).save(folder / "f10.tif")
    for junk in ("._f1.png", "Thumbs.db"):
        (folder / junk).write_text("junk")
    import_footage([folder], tmp_path / "r", rate_hz=50)
    stored = list(Recording(tmp_path / "r").bundles())
    assert [bundle.frames["eyes"][0, 0] for bundle in stored] == [1, 2, 200]
    assert stored[2].frames["eyes"].shape == (20, 30)
    assert stored[2].t_ns - stored[0].t_ns == 40_000_000


@pytest.mark.parametrize("bits", [10, 12, 16])
def test_deep_images_keep_their_contrast_and_their_relative_brightness(tmp_path, bits):
    (folder := tmp_path / "eyes").mkdir()
    for number, level in enumerate((20, 200)):
        deep = np.full((20, 30), round(level / 255 * (2**bits - 1)), np.uint16)
        PIL.Image.fromarray(deep).save(folder / f"{number}.png")
    import_footage([folder], tmp_path / "r")
    assert [bundle.frames["eyes"][0, 0] for bundle in Recording(tmp_path / "r").bundles()] == [20, 200]


def test_bids_never_makes_one_subject_of_two(tmp_path):
    def add(number, subject):
        folder = write_session(tmp_path / str(number), RIG, 30, subject=subject)
        export(Recording(folder), tmp_path / "study", "bids")

    add(1, "P1-1"), add(2, "P1-1")
    with pytest.raises(RecordingError, match="'P11' and 'P1-1' one label"):
        add(3, "P11")
    assert len(list(tmp_path.glob("study/sub-P11/beh/*_events.tsv"))) == 2


def test_an_export_or_a_draft_is_not_taken_for_a_recording(tmp_path):
    for name in ("day 1/a", ".b.partial"):
        write_session(tmp_path / name, RIG, 30)
    export(Recording(tmp_path / "day 1/a"), tmp_path / "tables", "parquet")
    assert recordings_under(tmp_path) == recordings_under(tmp_path / "day 1/a") == [tmp_path / "day 1/a"]


@settings(max_examples=15, deadline=None)
@given(st.lists(st.sets(st.sampled_from(["left", "middle", "right"])), min_size=12, max_size=12))
def test_reading_ahead_changes_no_bundle_whichever_frames_are_used(large, used):
    for pulse, (stored, cameras) in enumerate(zip(large.bundles(), used, strict=True)):
        assert stored.pulse == pulse
        for camera in cameras:
            assert np.array_equal(stored.frames[camera], pixels(large.rig.camera(camera), pulse))


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    return Recording(write_session(tmp_path_factory.mktemp("large") / "r", small_rig(512, 512), 12))


def test_seconds_are_not_taken_for_nanoseconds(large):
    for read in (
        lambda: large.bundle(t_ns=0.05),
        lambda: large.table("gaze", 1, 2),
        lambda: large.bundles(0, 3),
    ):
        with pytest.raises(RecordingError, match="For seconds"):
            read()
    assert large.bundle(t_ns=np.float64(large.first_ns + 33e6)).pulse == 3


def test_bad_footage_is_refused_and_leaves_nothing(tmp_path):
    for name, count in (("a", 1), ("b", 2), ("empty", 0)):
        (tmp_path / name).mkdir()
        for number in range(count):
            PIL.Image.new("L", (8, 8)).save(tmp_path / name / f"{number}.png")
    (tmp_path / "notes.mp4").write_text("no video")
    cases = [("a b", "as many"), ("empty", "no images"), ("notes.mp4", "as a video"), ("absent", "No such")]
    for names, cause in cases:
        with pytest.raises(RecordingError, match=cause):
            import_footage([tmp_path / name for name in names.split()], tmp_path / "r")
    PIL.Image.effect_noise((64, 64), 50).save(cut := tmp_path / "b" / "2.png")
    cut.write_bytes(cut.read_bytes()[:500])
    with pytest.raises(RecordingError, match=r"2\.png"):
        import_footage([tmp_path / "b"], tmp_path / "r")
    with pytest.raises(RecordingError, match="one source for each camera"):
        import_footage([tmp_path / "a"], tmp_path / "r", rig=RIG)
    assert not (tmp_path / "r").exists()
