"""The experiment API, with the mouse for its rig."""

import math
import time
from itertools import islice, pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gazerig
from gazerig.clocks import checked_ns
from gazerig_dataset.verify import verify
from gazerig_protocol import bus
from gazerig_protocol.messages.acquisition import Marker, Trigger
from gazerig_protocol.messages.gaze import Gaze, ScreenPoint, UseEyes
from gazerig_protocol.messages.stimulus import Stimulus
from support import recordings
from support.rigs import eventually


class Mouse:
    pixel = (300, 200)

    def __call__(self):
        return self.pixel


mouse = Mouse()


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch, gazerig.connect(mouse=mouse) as rig:
        patch.setenv("XDG_DATA_HOME", str(tmp_path_factory.mktemp("data")))
        yield rig


def test_the_newest_sample_comes_with_its_age(rig):
    mouse.pixel = (310, 220)
    eventually(lambda: (gaze := rig.latest_gaze()) and gaze.point == ScreenPoint("middle", 310, 220))
    before_ns, gaze, after_ns = eventually(
        lambda: (seen := (time.monotonic_ns(), rig.latest_gaze(), time.monotonic_ns()))[1] and seen
    )
    assert before_ns <= gaze.t_ns + gaze.age_ns <= after_ns
    assert gaze.left.origin_mm[0] < gaze.right.origin_mm[0] and gaze.direction[0] < 0 < gaze.direction[1]


def test_waiting_and_draining_together_give_every_sample_once(rig):
    samples = rig.samples()
    seen = [next(samples), *eventually(samples.drain), *islice(samples, 3), *samples.drain()]
    assert {later.pulse - earlier.pulse for earlier, later in pairwise(seen)} == {1}


def test_the_mouse_makes_events(rig):
    mouse.pixel = (800, 700)
    list(islice((gaze for gaze in rig.samples() if gaze.point.x_px == 800), 20))
    events = rig.events()

    def provoked(kind, *pixels):
        for pixel in pixels:  # A busy machine may break one off, so this may take several tries.
            mouse.pixel = pixel
            time.sleep(0.2)
        return next((event for event in events.drain() if event.kind == kind and event.end_ns), None)

    saccade = eventually(lambda: provoked("saccade", (800, 700), (1600, 700)))
    assert saccade.amplitude_deg == pytest.approx(17.6, abs=0.5)
    assert eventually(lambda: provoked("blink", None, (800, 700), (800, 700)))


def test_a_recording_holds_the_trial_even_if_the_script_fails(rig):
    mouse.pixel = (300, 200)
    with pytest.raises(ZeroDivisionError), rig.recording("desk work") as started:
        flip_ns = time.monotonic_ns() - 5_000_000
        rig.mark("onset", t_ns=flip_ns)
        edge = rig.fire("flash")
        next(gaze for gaze in rig.samples() if gaze.t_ns > edge.t_ns + 50_000_000)
        rig.mark("last")
        raise ZeroDivisionError
    with gazerig.open(started.folder) as recording:
        assert verify(recording).whole and recording.manifest.simulated
        onset, last = recording.messages(Marker)
        assert (onset.text, onset.t_ns, last.text) == ("onset", flip_ns, "last")
        assert [trigger.label for trigger in recording.messages(Trigger)] == ["flash"]
        assert {(gaze.model, gaze.point.x_px) for gaze in recording.messages(Gaze)} == {("mouse", 300)}


def test_targets_in_the_callers_window_are_timed_by_its_flips_and_announced(rig):
    flips, announced = [], rig.messages(Stimulus)
    result = rig.drift_check(
        draw=lambda view: flips.append((view.target, time.monotonic_ns())), screen="right"
    )
    (look,) = result.looks
    assert look.target == flips[0][0] == ScreenPoint("right", 1279, 719) and flips[-1][0] is None
    assert flips[0][1] <= look.start_ns <= flips[1][1] and flips[-2][1] <= look.end_ns <= flips[-1][1]
    assert next(shown for shown in announced if shown.target).t_ns == look.start_ns


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"points": 13}, "1 to 9"),
        ({"draw": print, "screen": "Middle"}, "left, middle, right"),
        ({"screen": "left"}, "pass `draw`"),
    ],
)
def test_a_calibration_that_cannot_work_says_why(rig, arguments, cause):
    with pytest.raises(gazerig.GazerigError, match=cause):
        rig.calibrate(**arguments)


def test_a_time_on_the_wrong_clock_is_refused():
    for wrong in (time.monotonic(), 1000 * time.monotonic(), 2.5, time.time_ns(), -1, math.nan):
        with pytest.raises(gazerig.GazerigError, match="to_ns"):
            checked_ns(wrong)
    assert checked_ns(float(now_ns := time.monotonic_ns())) == pytest.approx(now_ns, abs=16)


@given(st.floats(-2e9, 2e9), st.floats(0, 100))
def test_any_clock_in_seconds_converts(origin_s, ago_s):
    before_ns = time.monotonic_ns()
    t_ns = gazerig.to_ns(before_ns / 1e9 + origin_s - ago_s, lambda: time.monotonic() + origin_s)
    assert abs(t_ns - (before_ns - ago_s * 1e9)) <= time.monotonic_ns() - before_ns + 1000


def test_a_rig_that_is_not_there_gives_errors_that_say_what_to_start(runtime):
    with gazerig.connect() as rig:
        assert rig.latest_gaze() is None and rig.samples().drain() == []
        for silent in (rig.samples(timeout_s=0.05), rig.events(timeout_s=0.05)):
            with pytest.raises(gazerig.NoAnswer, match="`gazerig infer`"):
                next(silent)
    for late in (rig.latest_gaze, rig.health, rig.samples, silent.drain):
        with pytest.raises(gazerig.GazerigError, match="closed"):
            late()


def test_gaze_does_not_pile_up_while_nobody_reads_it(runtime):
    sample = recordings.gaze(recordings.bundle(recordings.small_rig(), 0))
    with bus.Publisher(runtime, "inference") as inference, gazerig.connect() as rig:
        eventually(lambda: inference.publish(sample) or rig._gaze._message)


def test_a_stream_made_for_each_trial_leaks_nothing(runtime):
    with gazerig.connect() as rig:
        for _ in range(1500):  # More sockets than ZeroMQ allows at once.
            rig.samples().drain()

        assert not rig._streams


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        (lambda rig: rig.set_leds(0, 1), "list of channels"),
        (lambda rig: rig.messages("gaze"), "Give types .* Gaze"),
        (lambda rig: rig.fire(width_us=5.5), "`width_us` cannot be used. Expected `int`"),
        (lambda rig: rig.call(UseEyes("one")), "`eyes` cannot be used.* Choose from both, left, right"),
        (lambda rig: gazerig.connect(config="infant"), "only with `mouse`"),
    ],
)
def test_a_usual_mistake_is_told_in_the_scripts_terms(rig, mistake, advice):
    with pytest.raises(gazerig.GazerigError, match=advice):
        mistake(rig)


def test_numpys_numbers_serve_as_arguments(rig):
    assert rig.set_leds(np.arange(2), [np.int64(3)]).led_patterns == ((0, 1), (3,))
    assert rig.fire("flash", width_us=np.int64(100)).label == "flash"
