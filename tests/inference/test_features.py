import csv
import io
import math

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

from gazerig.cli.eyes import app
from gazerig_inference.features import Ellipse, EyeTracker, detect_eye
from gazerig_inference.features.detector import detect_near, follow
from gazerig_inference.features.kernel import frozen
from inference.pictures import PUPIL, draw_eye, enlarged, finds, paste, read_set

OPEN, SHUT = draw_eye(), draw_eye(glints=(), lid=5)
CORNERS = np.array([(300, 500), (770, 520)])
PUPILS = CORNERS + PUPIL[:2]


def scene(left=OPEN, right=OPEN, shift=(0, 0), parent=False):
    frame = np.full((1024, 1280), 10, np.uint8)
    for picture, corner in zip((left, right), CORNERS + shift, strict=True):
        if picture is not None:
            paste(frame, picture, *corner)
    if parent:  # A quarter farther away: smaller, and dimmer by the square.
        behind = cv2.convertScaleAbs(cv2.resize(OPEN, None, fx=0.8, fy=0.8), alpha=0.64)
        paste(frame, behind, 400, 100)
        paste(frame, behind, 776, 110)
    return frame


def follows(eyes, shift=(0, 0)):
    return len(eyes) == 2 and all(finds(eyes, pupil + shift, 0.5) for pupil in PUPILS)


@given(st.floats(-9, 9), st.floats(13, 26), st.floats(0.6, 1), st.floats(0, 180), st.floats(0, math.tau))
def test_the_centre_is_exact_with_a_glint_on_the_edge(shift, radius, flatness, angle_deg, around):
    pupil = Ellipse(80 + shift, 60 + shift / 3, radius, flatness * radius, angle_deg)
    glint = (pupil.x + pupil.b * math.cos(around), pupil.y + pupil.b * math.sin(around))
    eye = detect_eye(draw_eye(pupil, [glint]))
    assert math.dist(eye.pupil[:2], pupil[:2]) < (0.25 if pupil.b > 10 else 0.5)
    assert eye.pupil[2:4] == pytest.approx(pupil[2:4], abs=0.8)
    assert math.dist(eye.glints[0, :2], glint) < 0.12


def test_the_angle_runs_from_x_towards_y():
    assert detect_eye(OPEN).pupil.angle_deg == pytest.approx(30, abs=4)


@pytest.mark.parametrize("levels", [(6, 14, 30), (20, 110, 200), (110, 150, 220)])
def test_no_grey_level_is_fixed(levels):
    assert finds([detect_eye(draw_eye(levels=levels))], PUPIL[:2], 0.2)


def test_noise_is_under_a_twentieth_of_a_pixel():
    eyes = [detect_eye(draw_eye(seed=seed)) for seed in range(25)]
    assert np.std([[*eye.pupil[:2], *eye.glints[0, :2]] for eye in eyes], axis=0).max() < 0.05


def test_eight_glints_are_told_apart():
    glints = [(x + 0.37 * y % 1, y) for x in (56, 70, 91, 104) for y in (51.3, 68.8)]
    eye = detect_eye(draw_eye(glints=glints))
    assert len(eye.glints) == 8
    assert max(np.hypot(*(eye.glints[:, :2] - glint).T).min() for glint in glints) < 0.1


@pytest.mark.parametrize("lid", [-0.7, -0.3, 0.0])
def test_no_edge_point_comes_from_the_lid(lid):
    pupil = Ellipse(80.3, 59.6, 16, 16, 0)
    eye = detect_near(frozen(draw_eye(pupil, lid=lid)), 80, 60, 7.5)
    assert len(eye.edge) > 20
    assert np.abs(np.hypot(*(eye.edge - pupil[:2]).T) - 16).max() < 0.7


@given(st.integers(1, 70), st.integers(1, 70), st.sampled_from([1, 2, 256]), st.floats(-99, 170))
def test_noise_of_any_size_holds_no_eye(height, width, levels, hint):
    picture = np.random.default_rng(height).integers(levels, size=(height, width), dtype=np.uint8)
    eyes = [
        detect_eye(picture),
        *EyeTracker(7.5).track(picture),
        detect_near(frozen(picture), hint, 9, 7.5),
    ]
    assert max(eye.confidence for eye in eyes) < 0.6


def test_eyes_are_followed_and_keep_their_numbers():
    tracker = EyeTracker(7.5)
    numbers = [eye.track for eye in tracker.track(scene())]
    for step in (1, 2, 3, 10, 40, 80, 120):
        eyes = tracker.track(scene(shift=(step, -step // 2)))
        assert follows(eyes, (step, -step // 2))
        assert [eye.track for eye in eyes] == numbers


@pytest.mark.parametrize("frames", [1, 2, 3, 20, 100])
@pytest.mark.parametrize("meanwhile", [SHUT, None], ids=["blink", "cover"])
def test_eyes_are_back_within_three_frames_and_a_parent_never_takes_over(meanwhile, frames):
    tracker, hidden = EyeTracker(7.5), scene(meanwhile, meanwhile, parent=True)
    assert follows(tracker.track(scene(parent=True)))
    assert not any(eye.pupil for _ in range(frames) for eye in tracker.track(hidden))
    moved = scene(shift=(150, 250), parent=True)
    assert follows([tracker.track(moved) for _ in range(3)][-1], (150, 250))


def test_a_parent_seen_first_gives_way():
    tracker, both = EyeTracker(7.5), scene(parent=True)
    assert len(tracker.track(scene(SHUT, SHUT, parent=True))) == 2
    assert follows([tracker.track(both) for _ in range(45)][-1])


def test_one_eye_is_enough_and_the_other_joins_it():
    tracker = EyeTracker(7.5)
    (eye,) = tracker.track(scene(right=None))
    assert finds([eye], PUPILS[0], 0.5)
    assert follows([tracker.track(scene()) for _ in range(3)][-1])


def test_bright_spots_and_nostrils_are_no_eyes():
    frame = scene(None, None)
    frame[700:900, 400:900] = 90
    for x in (560, 720):
        cv2.ellipse(frame, (x, 800), (26, 18), 0, 0, 360, 15, -1)
        cv2.circle(frame, (x, 200), 3, 255, -1)
    assert EyeTracker(7.5).track(cv2.GaussianBlur(frame, (0, 0), 1.2)) == []


@given(st.floats(-1, 0.4), st.floats(-25, 25), st.floats(-25, 25))
def test_a_known_pupil_is_followed_by_what_the_lid_leaves_of_it(lid, across_px, down_px):
    pupil = Ellipse(80.3, 59.6, 16, 14, 90)
    like, expected = detect_eye(draw_eye(pupil)), (80 + across_px, 60 + down_px, 16.0, 14.0, math.pi / 2)
    eye = follow(frozen(draw_eye(pupil, lid=lid)), expected, 0.02, 30.0, like, 7.5)
    assert math.dist(eye.pupil[:2], pupil[:2]) < 0.7
    assert follow(frozen(SHUT), expected, 0.02, 30.0, like, 7.5).pupil is None


@given(st.integers(1, 70), st.integers(1, 70), st.floats(-99, 170), st.floats(-99, 170))
def test_following_stays_inside_any_picture(height, width, x, y):
    blank, like = frozen(np.zeros((height, width), np.uint8)), detect_eye(draw_eye())
    assert follow(blank, (x, y, 16.0, 9.0, 1.0), 0.1, 50.0, like, 7.5).pupil is None


@pytest.mark.parametrize(
    ("name", "within_px", "least"),
    [
        ("inp_half", 2, 0.98),
        ("inp_full", 2, 0.92),
        ("mrgaze", 2, 0.95),
        ("itu_glints", 2, 0.95),
        ("mrl_ids", 10, 0.97),
    ],
)
def test_real_pupils(shared_data, name, within_px, least):
    eyes = read_set(shared_data / "eyes" / name)
    assert np.mean([finds([detect_eye(eye.picture)], eye.pupil, within_px) for eye in eyes]) >= least


def test_real_shut_eyes(shared_data):
    eyes = read_set(shared_data / "eyes" / "mrl_closed")
    assert np.mean([bool(detect_eye(eye.picture).pupil) for eye in eyes]) <= 0.05


def test_real_faces_cut_off_at_the_mouth(shared_data):
    for eye in read_set(shared_data / "eyes" / "faces_neepu"):
        picture, pupil = enlarged(eye, 2.6)
        assert finds(EyeTracker(4.8).track(picture), pupil, 10)


def detect(*paths):
    result = CliRunner().invoke(app, ["detect", *map(str, paths)])
    return list(csv.DictReader(io.StringIO(result.stdout))), result.exception


def test_detect_reads_pictures_however_they_were_saved(tmp_path):
    kinds = {
        "a,grey.png": OPEN,
        "b.TIF": OPEN.astype(np.uint16) * 16,
        "c.bmp": np.dstack([OPEN] * 3),
        "d.png": SHUT,
    }
    for name, picture in kinds.items():
        cv2.imwrite(str(tmp_path / name), picture)
    (tmp_path / "notes.txt").write_text("not a picture")
    (*rows, shut), error = detect(tmp_path)
    assert error is None
    assert ",".join(shut) == "file,pupil_x,pupil_y,axis_a,axis_b,angle_deg,confidence,glints"
    assert rows[0]["file"] == str(tmp_path / "a,grey.png")
    assert [float(row["pupil_x"]) for row in rows] == pytest.approx([PUPIL.x] * 3, abs=0.1)
    assert [float(value) for value in rows[0]["glints"].split()] == pytest.approx([75.2, 64.7], abs=0.1)
    assert shut["pupil_x"] == shut["angle_deg"] == ""


def test_detect_names_a_damaged_file_and_does_the_rest(tmp_path):
    (tmp_path / "a.png").write_bytes(b"")
    cv2.imwrite(str(tmp_path / "b.png"), OPEN)
    rows, error = detect(tmp_path)
    assert len(rows) == 1
    assert "a.png is damaged" in str(error)
    assert "does not exist" in str(detect(tmp_path / "none")[1])
