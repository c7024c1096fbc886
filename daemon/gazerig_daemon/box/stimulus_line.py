"""`fire` commands, one at a time, since the box has one stimulus line."""

from collections import deque
from dataclasses import dataclass

from gazerig_daemon.box.session import BoxSession
from gazerig_daemon.timing.bundler import Bundler
from gazerig_protocol.commands import Request
from gazerig_protocol.messages.acquisition import Fire, Settings, Trigger
from gazerig_protocol.wire import box

MAX_AHEAD_S = 10
_MAX_BACKLOG_US = 100_000  # A trigger that must wait longer than this for the line is no longer "now".
_REPORT_NS = 1_000_000_000


@dataclass
class _Shot:
    fire: Fire
    request: Request | None  # Until it is answered.
    deadline_ns: int | None = None  # Once it is sent.

    def refuse(self, text: str) -> None:
        if self.request:
            self.request.refuse(text)
        self.request = None


class StimulusLine:
    def __init__(self, bundler: Bundler) -> None:
        self._bundler = bundler
        self._shots: deque[_Shot] = deque()

    @property
    def label(self) -> str:
        return self._shots[0].fire.label if self._shots else ""

    def enqueue(self, fire: Fire, request: Request) -> None:
        scheduled = any(shot.fire.at_pulse is not None and shot.request for shot in self._shots)
        if scheduled or sum(shot.fire.width_us + 2000 for shot in self._shots) > _MAX_BACKLOG_US:
            request.refuse("The stimulus line is taken by an earlier trigger. Wait until that has ended.")
        else:
            self._shots.append(_Shot(fire, request))

    def step(self, session: BoxSession, counting: Settings | None, now_ns: int) -> None:
        while self._shots:
            shot = self._shots[0]
            if shot.deadline_ns is None:
                self._send(shot, session, counting, now_ns)
            if shot.deadline_ns is not None and now_ns < shot.deadline_ns:
                return
            shot.refuse(
                "The box did not report the trigger, so it may or may not have fired. Check its cable."
            )
            self._shots.popleft()

    def edged(self, trigger: Trigger) -> None:
        if not self._shots:
            return
        shot = self._shots[0]
        if not trigger.level:
            shot.deadline_ns = 0
        elif shot.request:
            shot.request.answer(trigger)
            shot.request = None

    def cancel_scheduled(self) -> None:
        """The train is stopping, so the box will never reach the pulse."""
        for shot in self._shots:
            if shot.fire.at_pulse is not None and shot.request:
                shot.refuse("Acquisition stopped before that pulse. Fire again once it is running.")
                shot.deadline_ns = 0

    def abandon(self, text: str) -> None:
        while self._shots:
            self._shots.popleft().refuse(text)

    def _send(self, shot: _Shot, session: BoxSession, counting: Settings | None, now_ns: int) -> None:
        wait_s, count, at_pulse = 0.0, 0, shot.fire.at_pulse
        if at_pulse is not None:
            if counting is None or session.clock.next_pulse is None:
                return shot.refuse("No pulses are running. Start acquisition, or leave out at_pulse.")
            ahead = at_pulse - self._bundler.issued
            wait_s = ahead / counting.rate_hz
            if not 0 <= wait_s <= MAX_AHEAD_S:
                return shot.refuse(
                    f"The next pulse is {self._bundler.issued}. Name a later one, within {MAX_AHEAD_S} s."
                )
            count = (session.clock.next_pulse + ahead) % box.COUNT_WRAP

        def acknowledged(status: box.Status) -> None:
            if status != box.Status.OK:
                shot.refuse(f"The box refused the trigger ({status.name}). Name a later pulse, or try again.")
                shot.deadline_ns = 0

        width_ns = 1000 * shot.fire.width_us
        shot.deadline_ns = now_ns + round(1.1e9 * wait_s) + width_ns + _REPORT_NS
        order = box.Raise(0, session.clock.ticks_of(width_ns), at_pulse is not None, count)
        return session.order(order, now_ns, acknowledged)
