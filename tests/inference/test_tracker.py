"""The tracker on rendered pixels."""

import subprocess
import sys
from pathlib import Path

import msgspec
import numpy as np
import pytest

from gazerig_inference.tracker import Tracker
from gazerig_protocol import codec
from gazerig_protocol.errors import Refused, RigFileError
from gazerig_protocol.messages.gaze import Calibration, Gaze, Look, ScreenPoint
from inference.sitting import Sitting, anywhere, grid, measured

CENTRE, JOIN = ScreenPoint("middle", 1280, 500), ScreenPoint("middle", 100, 300)
CORNERS = (0.15, 0.8)


def mean_error_deg(sitting, tracker, targets, **options):
    """Over the last sample of each look, every one of which must be valid."""
    seen = [sitting.look(target, [tracker], samples=3, **options)[1][-1] for target in targets]
    assert [gaze.reason for _, (gaze,) in seen] == [None] * len(targets)
    return np.mean([sitting.error_deg(gaze, truth) for truth, (gaze,) in seen])


def calibrated(rig, seed, model="geometric", shares=CORNERS, **options):
    sitting, tracker = Sitting(rig, seed, **{"glasses": False, **options}), Tracker(rig, model)
    looks = [sitting.look(target, [tracker])[0] for target in grid(rig, shares)]
    calibration = tracker.calibrate(looks)
    assert calibration.accepted, calibration.detail
    return sitting, tracker, calibration


@pytest.fixture(scope="module")
def rig(reference_rig):
    return measured(reference_rig)


@pytest.fixture(scope="module")
def small_rig(infant_rig):
    return measured(infant_rig)


@pytest.fixture(scope="module")
def subject(rig):
    return calibrated(rig, 4)


@pytest.fixture
def tracker(rig, subject):
    """Calibrated from the message alone."""
    tracker = Tracker(rig)
    tracker.apply(codec.decode(codec.encode(subject[2]), Calibration))
    return tracker


def test_a_calibration_brings_every_screen_within_a_third_of_a_degree(rig, subject, tracker):
    for screen in rig.screens:
        targets = [ScreenPoint(screen.name, x, y) for x, y in ((700, 400), (1900, 900))]
        assert mean_error_deg(subject[0], tracker, targets) < 0.33


def test_it_works_uncalibrated_and_improves_with_one_point(rig):
    sitting, tracker = Sitting(rig, 3, glasses=False), Tracker(rig)
    targets = [*grid(rig, (0.4,)), JOIN]
    for target in targets:
        sitting.look(target, [tracker] * 5, samples=6)  # As many bundles as a third of a second brings.
    before_deg = mean_error_deg(sitting, tracker, targets)
    assert tracker.calibrate([sitting.look(CENTRE, [tracker], samples=6)[0]]).accepted
    assert mean_error_deg(sitting, tracker, targets) < min(0.8, before_deg / 2)
    assert before_deg < 2.5


def test_the_power_of_spectacles_is_found(rig, subject):
    sitting, _, calibration = calibrated(rig, 17, shares=(0.1, 0.45, 0.8), glasses=True)
    powers = [eye.spectacle_d for eye in sitting.scene.person.eyes]
    assert calibration.parameters["lens_power_d"] == pytest.approx(powers, abs=0.7)
    assert subject[2].parameters["lens_power_d"] == [0, 0]


def test_a_sample_gives_each_eyes_place_pupil_and_views(subject, tracker):
    truth, (gaze,) = subject[0].look(JOIN, [tracker])[1][-1]
    assert codec.decode(codec.encode(gaze), Gaze) == gaze
    assert gaze.calibrated and gaze.confidence > 0.5
    for eye, true_eye in ((gaze.left, truth.left), (gaze.right, truth.right)):
        assert eye.origin_mm == pytest.approx(true_eye.origin_mm, abs=3)
        assert eye.pupil_mm == pytest.approx(true_eye.pupil_mm, abs=0.1)
        assert {view.camera for view in eye.views} == {"left", "middle"}


def test_it_carries_on_with_one_camera_and_says_when_it_has_none(subject, tracker):
    sitting = subject[0]
    sitting.look(JOIN, [tracker])
    header, truth = sitting.film()
    for camera in ("left", "middle"):
        assert sitting.error_deg(tracker.process(header, {camera: sitting.frames[camera]}), truth) < 0.6
    assert tracker.process(header, {}).reason == "no_frames"
    assert tracker.process(header, sitting.frames, intact=lambda: False).reason == "frame_overwritten"
    unlit = msgspec.structs.replace(header, leds=())
    assert tracker.process(unlit, sitting.frames).reason == "no_glints"


def test_covering_one_eye_does_not_move_the_combined_ray(subject, tracker):
    sitting = subject[0]
    _, (both,) = sitting.look(CENTRE, [tracker])[1][-1]
    header, _ = sitting.film()
    for view in both.left.views:
        x, y, width, height = view.box_px
        sitting.frames[view.camera][y : y + height, x : x + width] = 90
    one = tracker.process(header, sitting.frames)
    assert one.left.reason and not one.right.reason
    assert one.direction == pytest.approx(both.direction, abs=0.008)


def test_a_lone_eye_is_not_guessed_at_but_can_be_named(small_rig):
    sitting = Sitting(small_rig, 4, glasses=False, head_range_mm=0)
    sitting.look(ScreenPoint("left", 900, 500), [], samples=1)
    header, truth = sitting.film()
    sitting.frames["middle"][:, 640:] = 90  # The subject's left eye is on the picture's right.
    assert Tracker(small_rig).process(header, sitting.frames).reason == "no_eye"
    assert sitting.error_deg(Tracker(small_rig, eyes="right").process(header, sitting.frames), truth) < 4


def test_a_blink_is_invalid_and_an_event_and_the_eyes_return_within_three_frames(small_rig):
    sitting, tracker = Sitting(small_rig, 4, glasses=False), Tracker(small_rig)
    sitting.show(ScreenPoint("left", 500, 500))
    sitting.wait(3.4)
    kinds, open_for, shut = set(), 0, 0
    for _ in range(115):
        sitting.wait(1 / 30)
        header, truth = sitting.film()
        gaze = tracker.process(header, sitting.frames)
        kinds |= {event.kind for event in tracker.events(gaze)}
        open_for = (open_for + 1) * truth.eyes_open
        assert gaze.valid or open_for < 3
        if sitting.scene.at(sitting.t_ns).closure > 0.9:
            shut += 1
            assert gaze.reason == "eyes_closed"
    assert shut and {"blink", "fixation"} <= kinds
    assert [event.kind for event in tracker.finish() if event.end_ns] == ["fixation"]


def test_a_parent_behind_the_subject_is_never_tracked(small_rig):
    sitting, tracker = Sitting(small_rig, 4, glasses=False, head_range_mm=0), Tracker(small_rig)
    in_focus = small_rig.cameras[0].model_copy(update={"aim_mm": (0, 36, 700)})
    behind = small_rig.model_copy(update={"subject_mm": (10, 50, 700), "cameras": (in_focus,)})
    parent = Sitting(behind, 3, glasses=False, head_range_mm=0)
    target = ScreenPoint("left", 500, 500)
    assert parent.look(target, [Tracker(parent.rig)])[1][-1][1][0].valid
    for person, valid in (
        (parent, False),
        (sitting, True),
        (parent, False),
        (parent, False),
        (sitting, True),
    ):
        person.t_ns = max(sitting.t_ns, parent.t_ns)
        assert {gaze.valid for _, (gaze,) in person.look(target, [tracker], samples=6)[1][3:]} == {valid}


WARM_THEN_TRACK = """if True:
    import gc, numba
    from gazerig_deploy.rigs import REFERENCE
    from gazerig_inference import catalogue
    from gazerig_inference.preferential.classifier import reader_for
    from gazerig_inference.preferential.finder import shipped_finder
    from gazerig_protocol.rigfile import load_rig
    from gazerig_sim.scene import Scene
    from inference.test_tracker import calibrated, measured
    from support.studies import RIG, rendered

    def compiled():
        kernels = (one for one in gc.get_objects() if isinstance(one, numba.core.dispatcher.Dispatcher))
        return {(k.__name__, s) for k in kernels if "inference" in k.__module__ for s in k.signatures}

    catalogue.warm_up()
    before = compiled()
    calibrated(measured(load_rig(REFERENCE)), 4)
    frame = rendered(Scene(RIG, 4), 0)[1]["middle"]
    assert reader_for(RIG, "paper", shipped_finder()).read(frame)
    assert before and compiled() == before, compiled() - before
"""


def test_warming_up_leaves_nothing_to_compile():
    subprocess.run([sys.executable, "-c", WARM_THEN_TRACK], check=True, cwd=Path(__file__).parents[1])


@pytest.mark.parametrize("jump_deg", [40, 70, -140])
def test_a_wrong_belief_about_the_head_does_not_last(subject, tracker, jump_deg):
    sitting = subject[0]
    sitting.look(CENTRE, [tracker])
    for _ in range(20):
        sitting.wait(0.06)
        header, truth = sitting.film()
        pose = msgspec.structs.replace(header.pose, yaw_deg=header.pose.yaw_deg + jump_deg)
        gaze = tracker.process(msgspec.structs.replace(header, pose=pose), sitting.frames)
        if truth.eyes_open:
            last = gaze, truth
    assert last[0].left.reason is last[0].right.reason is None
    assert sitting.error_deg(*last) < 0.6


def test_noise_is_no_eye(small_rig):
    sitting, tracker, rng = Sitting(small_rig, 0), Tracker(small_rig), np.random.default_rng(0)
    header, _ = sitting.film()
    for top in (1, 30, 256):
        for _ in range(3):
            assert (
                tracker.process(header, {"middle": rng.integers(0, top, (1024, 1280), np.uint8)}).reason
                == "no_eye"
            )


def test_one_camera_and_two_leds_suffice(small_rig):
    sitting, tracker, _ = calibrated(small_rig, 2)
    assert mean_error_deg(sitting, tracker, anywhere(small_rig, np.random.default_rng(0), 6)) < 0.4


def test_a_missed_target_is_named_and_can_be_redone(small_rig):
    sitting, tracker = Sitting(small_rig, 3, glasses=False), Tracker(small_rig)
    looks = [sitting.look(target, [tracker])[0] for target in grid(small_rig, CORNERS)]
    looks[2] = Look(looks[2].target, looks[6].start_ns, looks[6].end_ns)
    first = tracker.calibrate(looks)
    assert first.detail == "Points to redo: 3."
    assert max(point.error_deg for number, point in enumerate(first.points) if number != 2) < 0.5
    sitting.wait(400)  # Longer than the tracker's memory.
    looks[2] = sitting.look(looks[2].target, [tracker])[0]
    second = tracker.calibrate(looks)
    assert second.accepted and not second.detail
    assert max(max(point.left_deg, point.right_deg) for point in second.points) < 0.6


def test_a_failed_calibration_is_refused_and_changes_nothing(small_rig):
    sitting, tracker, good = calibrated(small_rig, 3)
    stares = [sitting.look(ScreenPoint("left", 500, 500), [tracker])[0] for _ in good.looks]
    staring = [
        Look(look.target, stare.start_ns, stare.end_ns)
        for look, stare in zip(good.looks, stares, strict=True)
    ]
    unseen = [Look(good.looks[0].target, 10**15, 10**15 + 10**9)]
    for looks in (staring, staring[-1:], unseen):
        outcome = tracker.calibrate(looks)
        assert not outcome.accepted and outcome.detail
        assert tracker.calibrations == {"calibration": good}
    assert tracker.validate(stares).accepted and tracker.drift_check(stares[0]).error_deg < 0.5
    assert not tracker.validate(staring).accepted and not tracker.drift_check(staring[-1]).accepted
    tracker.new_subject("next")
    assert not tracker.calibrations and not sitting.look(stares[0].target, [tracker])[1][-1][1][0].calibrated


@pytest.mark.parametrize(
    ("looks", "cause"),
    [
        ([], "from 1 to"),
        ([Look(CENTRE, 0, 1)] * 501, "from 1 to"),
        ([Look(CENTRE, 5, 5)], "no later"),
        ([Look(ScreenPoint("top", 1, 1), 0, 1)], "no screen 'top'"),
        ([Look(ScreenPoint("left", float("nan"), 1), 0, 1)], "no pixel"),
    ],
)
def test_bad_looks_are_refused_by_name(rig, looks, cause):
    with pytest.raises(Refused, match=cause):
        Tracker(rig).calibrate(looks)


def test_only_a_suitable_calibration_is_applied(rig, subject):
    good, replace = subject[2], msgspec.structs.replace
    damaged = [good.parameters | {"asphericity": values} for values in ([0.0], [0.0, float("nan")])]
    for bad in (
        replace(good, accepted=False),
        replace(good, model="polynomial"),
        *(replace(good, parameters=p) for p in ({}, *damaged)),
    ):
        with pytest.raises(Refused):
            Tracker(rig).apply(bad)


@pytest.mark.parametrize("knock_mm", [(0, 0, 0), (0, 8, 0), (12, 0, 0), (40, 20, 0)])
def test_a_knocked_camera_is_noticed(rig, subject, tracker, knock_mm):
    true_rig = subject[0].scene.true_rig
    left, middle, right = true_rig.cameras
    knocked = middle.model_copy(update={"aim_mm": tuple(np.add(middle.aim_mm, knock_mm))})
    for cameras, seconds in (((left, middle, right), 3), ((left, knocked, right), 7)):
        sitting = Sitting(rig, 4, glasses=False, true_rig=true_rig.model_copy(update={"cameras": cameras}))
        sitting.t_ns = seconds * 10**9 * 2
        for _ in range(2 * seconds):
            _, (gaze,) = sitting.look(JOIN, [tracker], samples=1, settle_s=0.4)[1][-1]
    if any(knock_mm):
        assert gaze.reason == "camera_moved" and "left and middle disagree" in tracker.fault
        with pytest.raises(Refused, match="gazerig geometry"):
            tracker.calibrate(subject[2].looks)
    else:
        assert gaze.valid and tracker.fault is None


def test_a_drawn_rig_is_refused_with_both_ways_out(infant_rig):
    with pytest.raises(RigFileError, match=r"gazerig geometry.*--model polynomial"):
        Tracker(infant_rig)


def test_the_polynomial_needs_a_calibration_but_no_measured_rig(infant_rig):
    (camera,), (one, other) = infant_rig.cameras, infant_rig.leds
    built = {
        "cameras": (
            camera.model_copy(
                update={"position_mm": (25, -110, 15), "aim_mm": (-15, 20, 500), "roll_deg": 3}
            ),
        ),
        "leds": (
            one.model_copy(update={"position_mm": (-135, -100, 10)}),
            other.model_copy(update={"position_mm": (170, -85, 0)}),
        ),
    }
    options = {"true_rig": infant_rig.model_copy(update=built), "head_range_mm": 10}
    sitting, tracker, _ = calibrated(infant_rig, 2, "polynomial", (0.1, 0.5, 0.9), **options)
    assert mean_error_deg(sitting, tracker, anywhere(infant_rig, np.random.default_rng(0), 6)) < 0.7
    tracker.new_subject("")
    look, seen = sitting.look(ScreenPoint("left", 500, 500), [tracker])
    assert seen[-1][1][0].reason == "not_calibrated"
    assert "needs 6 targets" in tracker.calibrate([look]).detail
