"""Whole sessions on a made-up clock."""

import pytest

from gazerig_protocol.errors import NoAnswer, Refused
from gazerig_protocol.messages.acquisition import Mark, ZeroPose
from gazerig_protocol.messages.gaze import Calibrate, Calibration, CurrentCalibrations, PointError
from gazerig_protocol.messages.recording import (
    RecorderStatus,
    RecordingStarted,
    StartRecording,
    StopRecording,
)
from gazerig_protocol.messages.stimulus import RunTargets
from gazerig_stimulus import calibration, collection, experiments, targets
from gazerig_stimulus.script import Aborted, Ask, Show, Shown, StimulusError, play


class Room:
    """Plays the screens, inference and the recorder."""

    def __init__(self, error_deg=lambda look: 0.2):
        self.now_ns, self.views, self.commands = 0, [], []
        self.error_deg, self.in_force = error_deg, ()
        self.folder, self.starts, self.disk_full = None, 0, False
        self.on_show, self.press_s = lambda view: None, 1.5

    def play(self, script):
        return play(script, self._perform)

    def shown(self, phase):
        return [view.target for view in self.views if view.phase == phase]

    def sent(self, kind):
        return [command for command in self.commands if isinstance(command, kind)]

    def _perform(self, step):
        if isinstance(step, Show):
            presses = step.view.press and self.press_s <= step.seconds
            onset_ns = self.now_ns
            self.now_ns += round(1e9 * (self.press_s if presses else step.seconds))
            self.views.append(step.view)
            self.on_show(step.view)
            return Shown(onset_ns, self.now_ns, self.now_ns - 1 if presses else None)
        if isinstance(step, Ask):
            self.commands.append(step.command)
            return self._answer(step.command)
        return RecorderStatus(t_ns=self.now_ns, folder=self.folder, bundles=0, lost=0)

    def _answer(self, command):
        if isinstance(command, StartRecording):
            if self.disk_full:
                raise Refused("The disk has room for 3 s.")
            self.starts += 1
            self.folder = f"take{self.starts}"
            return RecordingStarted(self.folder, 10)
        if isinstance(command, StopRecording):
            self.folder = None
        if isinstance(command, CurrentCalibrations):
            return self.in_force
        return self._fit(command.looks) if isinstance(command, Calibrate) else None

    def _fit(self, looks):
        points = tuple(PointError(look.target, self.error_deg(look), None, None) for look in looks)
        accepted = sum(point.error_deg is None for point in points) <= 1
        fields = {"subject": "", "model": "", "detail": "", "error_deg": 0.0, "parameters": {}}
        result = Calibration(
            t_ns=0, kind="calibration", accepted=accepted, points=points, looks=looks, **fields
        )
        self.in_force = (result,) if accepted else self.in_force
        return result


@pytest.mark.parametrize("points", range(1, 10))
def test_each_screen_gets_its_distinct_points(reference_rig, points):
    plan = calibration.calibration_plan(reference_rig, points, two_brightnesses=True)
    assert len(set(plan)) == 2 * 3 * points
    assert all(0 < target.x_px < 2560 and 0 < target.y_px < 1440 for target, _ in plan)
    assert [background for _, background in plan] == [0.1] * 3 * points + [0.9] * 3 * points


def test_only_bad_points_are_shown_again(reference_rig):
    plan = calibration.calibration_plan(reference_rig, 5)
    bad = {plan[2][0]: None, plan[7][0]: 3.0}
    room = Room(lambda look: bad.get(look.target, 0.2) if look.start_ns < 15e9 else 0.2)
    result = room.play(calibration.calibrate(reference_rig, plan))
    assert room.shown("calibration")[15:] == list(bad)
    assert [point.error_deg for point in result.points] == [0.2] * 15
    first, second = (command.looks for command in room.sent(Calibrate))
    assert [place for place in range(15) if first[place] != second[place]] == [2, 7]

    room.play(calibration.redo(reference_rig, [1]))
    assert room.shown("calibration")[17:] == [plan[0][0]]
    assert room.sent(Calibrate)[-1].looks[1:] == second[1:]
    with pytest.raises(StimulusError, match="1 to 15"):
        room.play(calibration.redo(reference_rig, [16]))


def test_a_hopeless_calibration_is_refused_without_repeats(reference_rig):
    room = Room(lambda look: None)
    assert not room.play(
        calibration.calibrate(reference_rig, calibration.calibration_plan(reference_rig, 3))
    ).accepted
    assert len(room.views) == 9


@pytest.mark.parametrize("seconds", [4, 8, 20, 40, 600])
def test_the_demo_fills_its_time_on_all_screens(reference_rig, seconds):
    room = Room()
    room.play(experiments.demo(reference_rig, seconds, seed=1))
    assert room.now_ns / 1e9 == pytest.approx(seconds, abs=0.1)
    assert room.shown("calibration")
    assert len({target.screen for target in room.shown("targets")}) == 3 or seconds < 8
    assert 1 <= sum(mark.capture for mark in room.sent(Mark)) <= 40


def test_straight_ahead_is_the_middle_screen(reference_rig):
    assert targets.straight_ahead(reference_rig).screen == "middle"


def test_an_experiment_that_cannot_be_recorded_does_not_begin(reference_rig):
    room = Room()
    room.disk_full = True
    with pytest.raises(StimulusError, match="room for 3 s"):
        room.play(collection.run_targets(reference_rig, RunTargets(6)))
    assert not room.views
    assert room.sent(StartRecording)[0].expected_s == 6


def test_an_experiment_pauses_while_the_recording_is_down_and_repeats_its_target(reference_rig):
    room = Room()

    def fail_during_the_second(_):
        if len(room.views) == 3:
            room.folder = None
        room.disk_full = 3 <= len(room.views) < 6

    room.on_show = fail_during_the_second
    shown = room.play(collection.run_targets(reference_rig, RunTargets(6)))
    assert [view.phase for view in room.views] == ["zero"] + ["targets"] * 2 + ["paused"] * 3 + [
        "targets"
    ] * 3
    assert room.views[6] == room.views[2]
    assert (shown.recordings, room.folder, len(room.sent(Mark))) == (("take1", "take2"), None, 4)


def test_someone_elses_recording_is_used_and_left_running(reference_rig):
    room = Room()
    room.folder = "theirs"
    assert room.play(collection.run_targets(reference_rig, RunTargets(3))).recordings == ("theirs",)
    assert room.folder == "theirs"


@pytest.mark.parametrize("error", [Aborted, NoAnswer])
def test_an_experiment_that_is_cut_short_closes_its_recording(reference_rig, error):
    def fail(_):
        raise error

    room = Room()
    room.on_show = fail
    with pytest.raises(error):
        room.play(collection.run_targets(reference_rig, RunTargets(6)))
    assert (room.starts, room.folder) == (1, None)


def test_each_press_is_captured_at_its_own_instant_for_twenty_minutes(reference_rig):
    room = Room()
    assert room.play(collection.run_targets(reference_rig, RunTargets())).captures == 800
    assert (room.views[0].phase, room.views[0].target) == ("zero", targets.straight_ahead(reference_rig))
    assert [type(command) for command in room.commands[:3]] == [StartRecording, ZeroPose, Mark]
    assert [mark.t_ns for mark in room.sent(Mark)] == [1_500_000_000 * n - 1 for n in range(2, 802)]
    assert {view.radius_px for view in room.views} == {30}
    shown = room.shown("targets")
    assert len({target.screen for target in shown}) == 3
    assert 30 <= min(target.y_px for target in shown) < 60 and 2500 < max(t.x_px for t in shown) <= 2529


def test_nothing_is_captured_without_a_press(reference_rig, infant_rig):
    room = Room()
    room.press_s = 1000
    with pytest.raises(StimulusError, match="Nobody pressed"):
        room.play(collection.collect(reference_rig, 60, 0))
    assert room.play(collection.collect(infant_rig, 60, 0)) == 0
    assert not room.commands


def test_the_head_is_zeroed_again_after_the_daemon_was_away(reference_rig):
    class Restarting(Room):
        def _answer(self, command):
            if len(self.views) in (3, 4):
                raise NoAnswer

    room = Restarting()
    assert room.play(collection.collect(reference_rig, 4.5, 0)) == 2
    assert [view.phase for view in room.views] == ["zero", "targets", "targets", "zero", "zero", "targets"]
