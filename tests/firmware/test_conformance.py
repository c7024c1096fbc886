"""What the firmware and the simulated box must both do. The simulated resonator is up to 0.5% off."""

import random
from itertools import pairwise

import pytest
from pytest import approx

from gazerig_daemon.box.session import BoxSession
from gazerig_protocol.wire import box
from gazerig_protocol.wire.box import Halt, Light, Line, Pace, Ping, Raise, Run, Status

MS = 2000  # ticks
LEDS = [f"led{channel}" for channel in range(8)]


def about(duration_ms):
    return approx(duration_ms, rel=0.006, abs=0.03)


def start(bench, period_ms=10, masks=b"\xff"):
    assert bench.order(Run, round(period_ms * MS), MS // 2, 2 * MS) == Status.OK
    assert bench.order(Light, len(masks), masks) == Status.OK


def test_starts_dark_and_says_so(bench):
    bench.run_pinging(300)
    assert bench.said[0] == box.Identity(box.VERSION, booted=True)
    assert not any(bench.highs(pin) or bench.is_high(pin) for pin in ["trigger", "stimulus", "sync", *LEDS])


def test_a_train_is_dark_until_told_otherwise(bench):
    start(bench)
    bench.order(Halt)
    bench.order(Run, 10 * MS, MS // 2, 2 * MS)
    bench.run_pinging(100)
    assert bench.highs("trigger")
    assert not any(bench.highs(pin) for pin in LEDS)


@pytest.mark.parametrize("period_ticks", [16_000, 22_222, 49_152, 50_153, 65_536, 66_667, 400_000])
def test_every_pulse_is_on_time_and_reported(bench, period_ticks):
    start(bench, period_ticks / MS)
    bench.run_pinging(max(500, 4 * period_ticks / MS))
    bench.order(Halt)
    bench.run(5)
    triggers, reports = bench.highs("trigger"), bench.heard(box.Pulsed)
    assert [report.pulse for report in reports] == list(range(len(triggers)))
    assert {b.ticks - a.ticks for a, b in pairwise(reports)} == {period_ticks}
    intervals = [b[0] - a[0] for a, b in pairwise(triggers)]
    assert intervals[0] == about(period_ticks / MS)
    assert max(intervals) - min(intervals) < 0.002
    assert all(width == about(0.5) for _, width in triggers)
    assert bench.ask(Ping(1, False))[2:] == (False, len(triggers))


def test_patterns_take_turns_and_flash_with_the_trigger(bench):
    masks = b"\x01\x82\x7c"
    start(bench, masks=masks)
    bench.run_pinging(200)
    bench.order(Halt)
    bench.run(5)
    reports = bench.heard(box.Pulsed)
    assert bytes(report.leds for report in reports[:9]) == masks * 3
    for channel, pin in enumerate(LEDS):
        lit = [
            t
            for (t, _), report in zip(bench.highs("trigger"), reports, strict=True)
            if report.leds >> channel & 1
        ]
        assert [t for t, _ in bench.highs(pin)] == approx(lit, abs=0.03)
        assert all(width == about(2) for _, width in bench.highs(pin))


@pytest.mark.parametrize(
    "fields",
    [
        (100 * MS, MS // 2, 4 * MS + 1),  # too long a flash
        (10 * MS, MS // 2, 5001),  # over a quarter of the time
        (MS, 100, 100),  # too fast
        (300 * MS, MS // 2, MS),  # too slow
        (10 * MS, 0, MS),
        (100 * MS, 5 * MS, MS),
    ],
)
def test_refuses_a_train_past_its_caps(bench, fields):
    assert bench.order(Run, *fields) == Status.OUT_OF_RANGE
    bench.run_pinging(100)
    assert not bench.highs("trigger")


def test_the_duty_cap_cannot_be_beaten_by_pace_or_by_restarting(bench):
    start(bench)
    assert bench.order(Pace, 8 * MS - 1, 0) == Status.OUT_OF_RANGE
    assert bench.order(Run, 8 * MS, MS // 2, 2 * MS) == Status.WRONG_STATE
    for _ in range(10):
        bench.order(Halt)
        bench.order(Run, 16 * MS, MS // 2, 4 * MS)
        bench.order(Light, 1, b"\xff")
        bench.run(18)
    flashes = bench.highs("led0")
    assert len(flashes) >= 9
    assert all(a[1] / (b[0] - a[0]) <= 0.25 for a, b in pairwise(flashes))


def test_pace_stretches_exactly_one_interval(bench):
    start(bench)
    bench.run_pinging(50)
    bench.order(Pace, 10 * MS, 777)
    bench.run_pinging(50)
    intervals = [b.ticks - a.ticks for a, b in pairwise(bench.heard(box.Pulsed))]
    assert [ticks - 10 * MS for ticks in intervals if ticks != 10 * MS] == [777]


def test_goes_dark_within_250_ms_of_silence_and_then_stops(bench):
    start(bench)
    bench.run_pinging(100)
    bench.ask(Ping(0, False))
    silent_ms = bench.now_ms - 1.5
    bench.run(2500)
    assert silent_ms + 150 < sum(bench.highs("led3")[-1]) < silent_ms + 250
    assert bench.heard(box.Pulsed)[-1].leds == 0
    assert bench.highs("trigger")[-1][0] == approx(silent_ms + 2000, abs=25)
    assert not bench.ask(Ping(0, False)).running


def test_noise_neither_feeds_the_watchdog_nor_hides_later_commands(bench):
    start(bench)
    rng = random.Random(0)
    for _ in range(40):
        bench.write(bytes(rng.choice([box.START, 1, 3, 6, rng.randrange(256)]) for _ in range(200)))
        bench.run(10)
    assert sum(bench.highs("led0")[-1]) < 250
    bench.write(bytes(14))
    assert bench.order(Halt) == Status.OK


def test_hello_stops_everything(bench):
    start(bench)
    bench.order(Raise, 500 * MS, False, 0)
    assert bench.ask(box.Hello(0)) == box.Identity(box.VERSION, booted=False)
    bench.run_pinging(100)
    assert not bench.highs("trigger") and not bench.is_high("stimulus")


def test_a_repeated_command_acts_once(bench):
    for _ in range(2):
        assert bench.ask(Raise(7, MS, False, 0)) == box.Ack(7, Status.OK)
        bench.run(5)
    assert [width for _, width in bench.highs("stimulus")] == [approx(1, abs=0.1)]
    rise, fall = bench.heard(box.Edge)
    assert (rise[:3], fall[:3]) == ((0, Line.STIMULUS, True), (1, Line.STIMULUS, False))
    assert fall.ticks - rise.ticks == approx(MS, abs=200)


def test_stimulus_rises_with_the_pulse_that_was_named(bench):
    assert bench.order(Raise, MS, True, 5) == Status.WRONG_STATE
    start(bench)
    assert bench.order(Raise, MS, True, 5) == Status.OK
    assert bench.order(Raise, MS, False, 0) == Status.WRONG_STATE
    bench.run_pinging(100)
    assert [t for t, _ in bench.highs("stimulus")] == approx([bench.highs("trigger")[5][0]], abs=0.03)
    assert bench.order(Raise, MS, True, 5) == Status.TOO_LATE


def test_a_pong_stamps_its_sync_edge(bench):
    first = bench.ask(Ping(1, True))
    bench.run(20)
    bench.ask(Ping(2, False))
    second = bench.ask(Ping(3, True))
    bench.run(2)
    (a, width), (b, _) = bench.highs("sync")
    assert (second.ticks - first.ticks) / MS == about(b - a)
    assert width == approx(1, abs=0.1)


@pytest.mark.parametrize("line", [Line.BUTTON, Line.PHOTODIODE])
def test_inputs_are_stamped_at_their_first_edge(bench, line):
    bench.run(10)
    for level, held_ms in [(True, 0.1), (False, 0.1), (True, 49.8), (False, 0.2), (True, 0.1), (False, 20)]:
        bench.set_input(line, level)
        bench.run(held_ms)
    press, release = bench.heard(box.Edge)
    assert (press[1:3], release[1:3]) == ((line, True), (line, False))
    assert (release.ticks - press.ticks) / MS == about(50)


def test_the_daemons_session_puts_pulses_on_the_hosts_clock(bench):
    class Listener:
        def __init__(self):
            self.pulses = []
            self.pulsed, self.synced = self.pulses.append, lambda edge_ns: None

    listener = Listener()
    late = []  # The simulated box has no wire of its own to take time.
    session = BoxSession(late.append, listener, sync_wired=False)
    session.order(Run(0, 10 * MS, MS // 2, 2 * MS), 0)
    for _ in range(3000):
        session.tick(round(1e6 * bench.now_ms))
        bench.run(0.25)
        bench.write(b"".join(late))
        late.clear()
        chunk, bench.unread = bench.unread if bench.now_ms > 2 else b"", b""
        bench.run(0.25)
        session.receive(chunk, round(1e6 * bench.now_ms))
    fit, true_ms = session.clock.fit, bench.highs("trigger")[len(listener.pulses) - 2][0]
    box_ns = listener.pulses[-2].box_ns
    assert abs(fit.to_host(box_ns) - 1e6 * true_ms) < fit.uncertainty_ns(box_ns) < 1_500_000
