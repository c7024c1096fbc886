"""The monitor and its alarms, on a fake clock."""

import pytest
from msgspec.structs import replace

from gazerig_console import subject
from gazerig_console.alarms import alarms
from gazerig_console.monitor import SERVICES, Monitor, rate_hz
from gazerig_protocol.commands import how_to_start
from gazerig_protocol.messages.acquisition import DeviceHealth, Health, Settings
from gazerig_protocol.messages.recording import RecorderStatus
from gazerig_protocol.runtime import SYSTEM_FOLDER, Runtime
from support import recordings

RIG = recordings.small_rig()
WELL = Health(
    t_ns=0,
    run="a",
    state="running",
    settings=Settings(90, 2000, 0, ((0, 1),)),
    subject="",
    bundles=0,
    lost={},
    devices={"box": DeviceHealth(True, "", {})},
    t_uncertainty_ns=200_000,
    wall_ns=0,
    simulated=True,
)
RECORDING = RecorderStatus(t_ns=0, run="r", folder="/data/P01", bundles=9, lost=0, minutes_left=60)


class Lab:
    """A rig that is well and recording, until a test changes what it sends."""

    def __init__(self):
        self.monitor, self.pulse = Monitor(how_to_start(Runtime(SYSTEM_FOLDER))), 0
        for service in SERVICES:
            self.monitor.found(service, "running", self.now_ns)
        self.run(3)

    @property
    def now_ns(self):
        return recordings.time_of(self.pulse)

    def run(self, seconds, health=WELL, recorder=RECORDING, bundle=(), gaze=(), gaze_behind=0):
        """None stands for silence. Returns the alarms."""
        for _ in range(round(90 * seconds)):
            self.pulse += 1
            messages = [health, recorder] if self.pulse % 45 == 0 else []
            if bundle is not None:
                messages.append(recordings.bundle(RIG, self.pulse, **dict(bundle)))
                if gaze is not None:
                    messages.append(
                        recordings.gaze(recordings.bundle(RIG, self.pulse - gaze_behind), **dict(gaze))
                    )
            for message in filter(None, messages):
                self.monitor.take(replace(message, sent_ns=self.now_ns))
            self.monitor.forget_old(self.now_ns)
        return [f"{alarm.level}: {alarm.what}" for alarm in alarms(self.monitor, self.now_ns)]


def test_a_well_rig_raises_nothing_and_keeps_a_bounded_past():
    lab = Lab()
    assert lab.run(20) == []
    assert rate_hz(lab.monitor.bundles, lab.now_ns) == pytest.approx(90)
    assert len(lab.monitor.bundles) == len(lab.monitor.gazes) < 460


OFFLINE = replace(WELL, devices={"camera:left": DeviceHealth(False, "unplugged", {})})


@pytest.mark.parametrize(
    ("trouble", "alarm"),
    [
        (
            {"health": OFFLINE, "bundle": {"absent": {"left": "camera_offline"}}},
            "fault: The left camera is offline",
        ),
        ({"health": None, "bundle": None}, "fault: The daemon process has gone silent"),
        ({"bundle": None}, "fault: No frames are coming"),
        ({"health": replace(WELL, state="stopped"), "bundle": None}, "warning: The cameras are stopped"),
        ({"bundle": {"absent": {"left": "incomplete"}}}, "fault: Frames lost in the last 5 s"),
        ({"health": replace(WELL, t_uncertainty_ns=5_000_000)}, "warning: Times are good to only 5.0 ms"),
        ({"health": replace(WELL, settings=Settings(90, 2000, 0, ((),)))}, "warning: The LEDs are dark"),
        ({"gaze": None}, "fault: The inference process has gone silent"),
        ({"gaze_behind": 120}, "fault: Gaze is stale"),
        ({"gaze": {"reason": "camera_moved"}}, "fault: A camera has moved"),
        ({"gaze": {"reason": "no_eye"}}, "warning: The recording is getting no gaze"),
        ({"recorder": None}, "fault: The recorder process has gone silent"),
        ({"recorder": replace(RECORDING, folder=None, failure="Full.")}, "fault: The recording failed"),
        ({"recorder": replace(RECORDING, lost=3)}, "fault: The recording has lost 3 bundles"),
        ({"recorder": replace(RECORDING, behind_s=4)}, "warning: The disk is 4 s behind"),
        ({"recorder": replace(RECORDING, minutes_left=1)}, "fault: The disk will be full in 1.0 minutes"),
    ],
)
def test_each_trouble_raises_its_own_alarm_until_it_ends(trouble, alarm):
    lab = Lab()
    (raised,) = lab.run(4.9, **trouble)
    assert raised.startswith(alarm)
    assert lab.run(6) == []


def test_blinks_and_restarted_cameras_raise_nothing():
    lab = Lab()
    assert lab.run(0.5, gaze={"reason": "eyes_closed"}) == []
    lab.run(3, health=replace(WELL, state="stopped"), recorder=replace(RECORDING, folder=None), bundle=None)
    assert lab.run(0.5, recorder=replace(RECORDING, folder=None), gaze=None) == []


@pytest.mark.parametrize("seen", ["died", "off", None])
def test_a_recording_that_died_stays_an_alarm_after_its_recorder_is_restarted(seen):
    lab, idle = Lab(), replace(RECORDING, run="again", folder=None)
    if seen:
        lab.monitor.found("recorder", seen, lab.now_ns)
        assert "fault: The recording ended when the recorder died" in lab.run(1, recorder=None)
        lab.monitor.found("recorder", "running", lab.now_ns)
    assert lab.run(10, recorder=idle) == ["fault: The recording ended when the recorder died"]
    assert lab.run(1, recorder=replace(idle, folder="/data/P01b")) == []


@pytest.mark.parametrize(
    ("data", "raised"), [(None, []), ("/data", ["fault: The recorder service has ended"])]
)
def test_a_recorder_may_end_with_its_one_recording_but_the_service_may_not(data, raised):
    lab = Lab()
    lab.monitor.found("recorder", "off", lab.now_ns)  # Seen before its last words are.
    lab.run(0.5, recorder=replace(RECORDING, folder=None, data=data))
    assert lab.run(10, recorder=None) == raised


@pytest.mark.parametrize(
    ("origin_mm", "direction", "advice"),
    [
        ((10, -20, 630), (0, 0, -1), "Well seated"),
        ((80, 0, 600), (0, 0, -1), "Move 8 cm left"),
        ((0, -70, 480), (0, 0, -1), "Move 7 cm up, 12 cm back"),
        ((80, 0, 620), (0.8, 0, -0.6), "Turned aside"),
    ],
)
def test_seating_advice_is_in_the_subjects_own_directions(origin_mm, direction, advice):
    gaze = recordings.gaze(recordings.bundle(RIG, 0), origin_mm=origin_mm, direction=direction)
    assert subject.seating(RIG, [gaze]).advice == advice


def test_a_model_that_assumes_the_seat_is_not_called_well_seated():
    assert (
        subject.seating(RIG, [recordings.gaze(recordings.bundle(RIG, 0), origin_mm=RIG.subject_mm)]) is None
    )
