import itertools
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gazerig_inference.events import EventDetector

MS = 1_000_000
SHUT, LOST = "shut", "lost"


def ray(x_deg, y_deg=0.0):
    return math.tan(math.radians(x_deg)), math.tan(math.radians(y_deg)), -1.0


def run(gaze_deg, rate_hz, seconds=2.0, noise_deg=0.05):
    detector, rng, events = EventDetector(), np.random.default_rng(0), []
    for t_s in np.arange(0, seconds, 1 / rate_hz):
        where = gaze_deg(t_s)
        direction = None if where in (SHUT, LOST) else ray(*rng.normal((where, 0), noise_deg))
        events += detector.push(round(t_s * 1e9), direction, eyes_closed=where == SHUT)
    return [event for event in events + detector.finish() if event.end_ns is not None]


def kinds(events):
    return [event.kind for event in events]


@pytest.mark.parametrize("rate_hz", [30, 60, 90, 500])
def test_a_saccade_between_two_fixations(rate_hz):
    before, saccade, after = run(lambda t: np.interp(t, [1.01, 1.053], [0, 10]), rate_hz)
    assert kinds([before, saccade, after]) == ["fixation", "saccade", "fixation"]
    assert saccade.amplitude_deg == pytest.approx(10, abs=0.3)
    assert saccade.start_ns / MS == pytest.approx(1010, abs=5 + 500 / rate_hz)
    assert saccade.end_ns / MS == pytest.approx(1053, abs=5 + 500 / rate_hz)
    assert math.degrees(math.asin(after.direction[0])) == pytest.approx(10, abs=0.05)


@pytest.mark.parametrize("rate_hz", [30, 90, 500])
def test_a_blink(rate_hz):
    events = run(lambda t: SHUT if 1 <= t < 1.2 else 0, rate_hz)
    assert kinds(events) == ["fixation", "blink", "fixation"]
    assert (events[1].start_ns / MS, events[1].end_ns / MS) == pytest.approx((1000, 1200), abs=35)


def test_a_short_loss_is_bridged_and_a_long_one_is_no_blink():
    assert kinds(run(lambda t: LOST if 1 <= t < 1.05 else 0, 90)) == ["fixation"]
    assert kinds(run(lambda t: LOST if 1 <= t < 1.5 else 0, 90)) == ["fixation", "fixation"]


def test_one_wild_sample_is_no_saccade():
    (fixation,) = run(lambda t: 5 if 1 <= t < 1.01 else 0, 90)
    assert abs(fixation.direction[0]) < math.radians(0.02)


def test_noise_alone_makes_next_to_no_saccades():
    assert kinds(run(lambda t: 0, 90, seconds=20, noise_deg=0.4)).count("saccade") <= 1


@given(
    st.lists(
        st.tuples(
            st.sampled_from([0, 1, 2, 11, 33, 300]),
            st.sampled_from([0, 0.3, 4, 30, SHUT, LOST, math.nan]),
            st.integers(1, 12),
        ),
        max_size=30,
    )
)
def test_events_start_then_end_and_never_overlap(runs):
    detector, events, t_ns = EventDetector(), [], 0
    for step_ms, where, count in runs:
        for _ in range(count):
            t_ns += step_ms * MS
            events += detector.push(t_ns, None if where in (SHUT, LOST) else ray(where), where == SHUT)
            assert all(max(event.start_ns, event.end_ns or 0) <= t_ns for event in events)
    events += detector.finish()
    for start, end in zip(events[::2], events[1::2], strict=True):
        assert (start.kind, start.start_ns, start.end_ns) == (end.kind, end.start_ns, None)
        assert end.end_ns >= end.start_ns
    assert all(one.end_ns <= other.start_ns for one, other in itertools.pairwise(events[1::2]))
