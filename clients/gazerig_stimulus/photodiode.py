"""True onsets. A patch under the photodiode turns from black to white, or back, with every change."""

import statistics
from collections import deque
from typing import NamedTuple

from gazerig_protocol.messages.acquisition import Trigger
from gazerig_protocol.messages.stimulus import DisplayLag, Onset, Stimulus
from gazerig_protocol.rig import Screen
from gazerig_stimulus.script import AwaitOnsets, Script, StimulusError, View, show

LONGEST_LAG_NS = 250_000_000
_REPORT_DELAY_NS = 750_000_000  # For the edge's message to arrive, on a busy host.
_USUAL_OF = 15
_FLASH_S = 0.15


class _Flip(NamedTuple):
    stimulus: Stimulus
    t_ns: int


class OnsetMatcher:
    """Pairs each flip of the patch with the edge that it caused."""

    def __init__(self, screen: Screen) -> None:
        self._period_ns = 1e9 / screen.refresh_hz
        self._waiting: deque[_Flip] = deque()
        self._lags_ns: deque[int] = deque(maxlen=_USUAL_OF)

    @property
    def waiting(self) -> bool:
        return bool(self._waiting)

    def flipped(self, stimulus: Stimulus, t_ns: int) -> None:
        self._waiting.append(_Flip(stimulus, t_ns))

    def seen(self, edge: Trigger) -> list[Onset]:
        """Of the flips that can have caused the edge, the likeliest gets it. Any before it never showed."""
        causes = [
            place
            for place, flip in enumerate(self._waiting)
            if flip.stimulus.patch == edge.level and 0 <= edge.t_ns - flip.t_ns < LONGEST_LAG_NS
        ]
        if not causes:
            return []
        usual_ns = statistics.median_low(self._lags_ns) if self._lags_ns else 0
        cause = min(causes, key=lambda place: abs(edge.t_ns - self._waiting[place].t_ns - usual_ns))
        unseen = [_unseen(self._waiting.popleft()) for _ in range(cause)]
        stimulus, flip_ns = self._waiting.popleft()
        self._lags_ns.append(lag_ns := edge.t_ns - flip_ns)
        missed = max(0, round((lag_ns - statistics.median_low(self._lags_ns)) / self._period_ns))
        return [*unseen, Onset(t_ns=edge.t_ns, stimulus_ns=stimulus.t_ns, lag_ns=lag_ns, missed_flips=missed)]

    def overdue(self, now_ns: int) -> list[Onset]:
        onsets = []
        while self._waiting and now_ns - self._waiting[0].t_ns > LONGEST_LAG_NS + _REPORT_DELAY_NS:
            onsets.append(_unseen(self._waiting.popleft()))
        return onsets


def _unseen(flip: _Flip) -> Onset:
    return Onset(t_ns=flip.t_ns, stimulus_ns=flip.stimulus.t_ns, lag_ns=None, missed_flips=0)


def measure_lag(flips: int) -> Script[DisplayLag]:
    """Flash the patch alone."""
    onsets_ns = set()
    for flip in range(flips):
        onsets_ns.add((yield from show(View(f"flash {flip + 1}"), _FLASH_S)).onset_ns)
    onsets = [onset for onset in (yield AwaitOnsets()) if onset.stimulus_ns in onsets_ns]
    if not (lags_ms := sorted(onset.lag_ns / 1e6 for onset in onsets if onset.lag_ns is not None)):
        raise StimulusError("The photodiode saw no flash. Check its place, its threshold and its wire to D3.")
    missed = sum(onset.missed_flips > 0 for onset in onsets)
    return DisplayLag(
        flips, flips - len(lags_ms), missed, statistics.median(lags_ms), lags_ms[0], lags_ms[-1]
    )
