import dataclasses
import math
import tracemalloc

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from gazerig_protocol.messages.gaze import ScreenPoint
from gazerig_protocol.messages.stimulus import Stimulus
from gazerig_protocol.rig import Roi, Sensor
from gazerig_sim.scene import Scene, draw_person
from gazerig_sim.scene.behaviour import BLINK_EVERY_S

S = 1_000_000_000
ALL_LEDS = tuple(range(8))
CENTRE = ScreenPoint("middle", 1280, 720)


def show(scene, t_s, target, background=0.5):
    scene.show(Stimulus(t_ns=round(t_s * S), phase="test", target=target, background=background))


def truth_at(scene, t_s):
    return scene.truth(scene.at(round(t_s * S)))


def miss_deg(scene, truth, target):
    wanted = scene.true_rig.screen(target.screen).point_mm(target.x_px, target.y_px) - truth.origin_mm
    return math.degrees(math.acos(min(np.dot(truth.direction, wanted) / np.linalg.norm(wanted), 1)))


def film(scene, moment, camera="middle", leds=ALL_LEDS, exposure_us=2000, gain_db=0, fill=0):
    frame = np.full(scene.true_rig.camera(camera).size_px[::-1], fill, np.uint8)
    scene.render(moment, camera, leds, exposure_us, gain_db, frame)
    return frame


def eye_in(frame, scene, moment, half_px=45):
    """The picture of the left cornea, placed by OpenCV's projection."""
    camera, eye = scene.true_rig.camera("middle"), scene.truth(moment).left
    point = (np.add(eye.origin_mm, np.multiply(eye.direction, 4.5)) - camera.position_mm) @ camera.rotation
    pixel, _ = cv2.projectPoints(point, np.zeros(3), np.zeros(3), camera.intrinsics, camera.lens.distortion)
    x, y = pixel.ravel().round().astype(int)
    return frame[y - half_px : y + half_px, x - half_px : x + half_px]


def spots(picture):
    return cv2.connectedComponents((picture > 200).astype(np.uint8))[0] - 1


@pytest.fixture(scope="module")
def gazing(reference_rig):
    scene = Scene(reference_rig, 4, glasses=False, head_range_mm=0)
    show(scene, 0, ScreenPoint("middle", 1280, 100))
    return scene, next(m for t in range(10, 30) if not (m := scene.at(t * S // 10)).closure)


@given(
    st.integers(0, 999), st.sampled_from(["left", "middle", "right"]), st.floats(0, 2559), st.floats(0, 1439)
)
def test_the_subject_looks_at_what_is_shown(reference_rig, seed, screen, x_px, y_px):
    scene, target = Scene(reference_rig, seed), ScreenPoint(screen, x_px, y_px)
    show(scene, 0, target)
    truth = truth_at(scene, 1.2)
    assert truth.fixating
    assert miss_deg(scene, truth, target) < 0.7
    ahead = Rotation.from_quat(np.roll(truth.head_quaternion, -1)).apply([0, 0, -1])
    assert math.degrees(math.acos(np.dot(ahead, truth.direction))) < 45


def test_a_reaction_takes_human_time_and_leaves_the_past_alone(reference_rig):
    scene, target = Scene(reference_rig, 1), ScreenPoint("left", 1000, 700)
    show(scene, 0, CENTRE)
    before = [truth_at(scene, t) for t in (1.0, 1.5, 2.0)]
    show(scene, 1.0, target)  # It arrives a second late.
    assert [truth_at(scene, t) for t in (1.0, 1.5, 2.0)] == before
    show(scene, 4.0, CENTRE)
    assert miss_deg(scene, truth_at(scene, 4.1), target) < 0.7
    assert miss_deg(scene, truth_at(scene, 4.5), target) > 20


def test_the_imu_and_the_cameras_see_the_same_head(reference_rig):
    scene = Scene(reference_rig, 2)
    show(scene, 0, ScreenPoint("left", 300, 700))
    turn = scene.head_orientation(S)
    np.testing.assert_allclose(Rotation.from_quat(np.roll(turn, -1)).as_matrix(), scene.at(S).head_rotation)
    assert (scene.at(S).head_rotation @ (0, 0, -1))[0] < -0.4


def test_pupils_follow_the_screens_brightness(reference_rig):
    scene = Scene(reference_rig, 3)
    show(scene, 0, CENTRE, 0.08)
    dark_mm = truth_at(scene, 5).left.pupil_mm
    show(scene, 5, CENTRE, 0.92)
    assert dark_mm - truth_at(scene, 8).left.pupil_mm == pytest.approx(2, abs=0.25)


def test_left_alone_the_subject_looks_about_and_blinks_in_flat_memory(reference_rig):
    scene = Scene(reference_rig, 5)
    truths = [truth_at(scene, 1e6 + t / 20) for t in range(1200)]
    assert {truth.point.screen for truth in truths if truth.point} == {"left", "middle", "right"}
    assert 0.88 < np.mean([truth.eyes_open for truth in truths]) < 0.97
    tracemalloc.start()
    for t in range(100, 1600):
        scene.head_orientation(round((1e6 + t) * S))
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 50_000


def test_people_have_the_published_spreads():
    people = [draw_person(seed) for seed in range(400)]
    radii, kappas = zip(
        *[(p.eyes[0].radius_mm, math.degrees(p.eyes[0].kappa_rad[0])) for p in people], strict=True
    )
    assert (np.mean(radii), np.std(radii)) == pytest.approx((7.77, 0.25), abs=0.04)
    assert (np.mean(kappas), np.std(kappas)) == pytest.approx((5.45, 1.5), abs=0.25)
    assert np.mean([bool(person.glasses) for person in people]) == pytest.approx(1 / 6, abs=0.05)
    assert draw_person(7) == people[7]


def test_the_true_rig_is_a_little_off_its_file(reference_rig):
    for drawn, built in zip(reference_rig.cameras, Scene(reference_rig, 0).true_rig.cameras, strict=True):
        assert 0 < math.dist(drawn.position_mm, built.position_mm) < 3
        assert built.lens.distortion != drawn.lens.distortion


def test_each_lit_led_makes_one_glint(gazing):
    scene, moment = gazing
    counts = [
        spots(eye_in(film(scene, moment, leds=leds, gain_db=3), scene, moment))
        for leds in [(), (5,), (5, 6), (1, 2, 5, 6)]
    ]
    assert counts == [0, 1, 2, 4]


def test_a_blink_hides_pupil_and_glints(gazing):
    scene, moment = gazing
    shut = next(m for t in np.arange(0, BLINK_EVERY_S, 0.01) if (m := scene.at(round(t * S))).closure == 1)
    opened, closed = (eye_in(film(scene, m), scene, m, 20) for m in (moment, shut))
    assert spots(closed) == 0 < spots(opened)
    assert np.percentile(closed, 25) > 2 * np.percentile(opened, 25)


def test_the_sensor_is_linear_and_its_noise_fresh(gazing):
    scene, moment = gazing
    one, other = (film(scene, moment, fill=fill).astype(float) for fill in (0, 255))
    skin = cv2.blur(one, (9, 9)) > 90
    assert np.std((one - other)[skin]) / math.sqrt(2) == pytest.approx(2, abs=0.4)
    assert np.abs(one - other).max() < 25
    assert film(scene, moment, exposure_us=1000)[skin].mean() == pytest.approx(one[skin].mean() / 2, abs=2)
    assert film(scene, moment, leds=()).max() < 8


def test_a_region_of_interest_is_a_part_of_the_whole_frame(gazing):
    scene, moment = gazing
    camera = scene.true_rig.camera("middle").model_copy(
        update={"roi": Roi(offset_px=(602, 803), size_px=(901, 450))}
    )
    cropped = Scene(
        scene.true_rig, 4, glasses=False, true_rig=scene.true_rig.model_copy(update={"cameras": (camera,)})
    )
    part, whole = film(cropped, moment), film(scene, moment)
    np.testing.assert_allclose(
        eye_in(part, cropped, moment, 15), eye_in(whole, scene, moment, 15).astype(float), atol=20
    )


@pytest.mark.parametrize("size_px", [(1, 1), (16, 9), (128, 96)])
@pytest.mark.parametrize("head_mm", [(0, 0, 600), (0, 200, 5), (0, 200, -300), (3000, 0, 600)])
def test_any_sensor_films_a_head_anywhere(gazing, size_px, head_mm):
    scene, moment = gazing
    camera = scene.true_rig.camera("middle").model_copy(
        update={"sensor": Sensor(size_px=size_px, pixel_um=88)}
    )
    tiny = Scene(
        scene.true_rig, 4, glasses=True, true_rig=scene.true_rig.model_copy(update={"cameras": (camera,)})
    )
    moment = dataclasses.replace(moment, head_mm=np.array(head_mm, float))
    one, other = (film(tiny, moment, fill=fill).astype(float) for fill in (0, 255))
    assert np.abs(one - other).max() < 30
