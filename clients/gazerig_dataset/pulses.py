"""One row for every trigger pulse, whatever became of it. Position in a file is never identity."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

from gazerig_dataset.accounts import FILE, ReportedLosses
from gazerig_dataset.recording import Recording
from gazerig_dataset.shelf import FOREVER_NS
from gazerig_protocol.messages.acquisition import Bundle
from gazerig_protocol.messages.gaze import Gaze

_LOOK_AHEAD = 64  # Gaze samples held while their bundles are awaited.


class Pulse(NamedTuple):
    run: str
    pulse: int
    t_ns: int  #: Interpolated if the bundle was lost.
    bundle: Bundle | None
    gaze: Gaze | None
    lost_at: str | None  #: The stage that lost the bundle.

    @property
    def reason(self) -> str | None:
        """Why there is no valid gaze."""
        if self.gaze:
            return self.gaze.reason
        return "no_gaze" if self.bundle else f"lost_in_{self.lost_at}"


def pulses(recording: Recording, start_ns: int = 0, end_ns: int = FOREVER_NS) -> Iterator[Pulse]:
    samples = recording.messages(Gaze, start_ns, end_ns)
    ahead: dict[tuple[str, int], Gaze] = {}
    for run, pulse, t_ns, bundle, lost_at in _every_pulse(recording, start_ns, end_ns):
        # Match by number, and use time only to let go, so that one bad stamp costs one row.
        while (run, pulse) not in ahead:
            if len(ahead) >= _LOOK_AHEAD:
                oldest = next(iter(ahead))
                if oldest[1] > pulse if oldest[0] == run else ahead[oldest].t_ns > t_ns:
                    break
                del ahead[oldest]
            if (sample := next(samples, None)) is None:
                break
            ahead[sample.bundle_run, sample.pulse] = sample
        gaze = ahead.pop((run, pulse), None)
        yield Pulse(run, pulse, t_ns if bundle or not gaze else gaze.t_ns, bundle, gaze, lost_at)


def _every_pulse(
    recording: Recording, start_ns: int, end_ns: int
) -> Iterator[tuple[str, int, int, Bundle | None, str | None]]:
    reported, period_ns = ReportedLosses(recording), round(1e9 / recording.manifest.rate_hz)
    for run, bundles in itertools.groupby(recording.messages(Bundle, start_ns, end_ns), lambda b: b.run):
        gaps, last = reported.messages.get(("bundle", run), []), None
        for bundle in bundles:
            if last is None:
                count = next((len(gap) for gap in gaps if gap.stop == bundle.seq), 0)
            else:
                count = max(0, bundle.pulse - last.pulse - 1)
                period_ns = (bundle.t_ns - last.t_ns) // (count + 1)
            for back in range(count, 0, -1):
                stage = reported.of_message("bundle", run, bundle.seq - back) if gaps else FILE
                yield run, bundle.pulse - back, bundle.t_ns - back * period_ns, None, stage
            yield run, bundle.pulse, bundle.t_ns, bundle, None
            last = bundle
        assert last
        for ahead in range(1, 1 + next((len(gap) for gap in gaps if gap.start == last.seq + 1), 0)):
            stage = reported.of_message("bundle", run, last.seq + ahead)
            yield run, last.pulse + ahead, last.t_ns + ahead * period_ns, None, stage
