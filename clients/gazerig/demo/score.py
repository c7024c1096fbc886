"""Compare the gaze in a simulated recording with the simulator's truth."""

from bisect import bisect_left
from dataclasses import dataclass
from statistics import fmean

from gazerig_dataset import Recording
from gazerig_dataset.verify import verify
from gazerig_protocol.directions import angle_deg
from gazerig_protocol.errors import GazerigError
from gazerig_protocol.messages.acquisition import Bundle
from gazerig_protocol.messages.gaze import Calibration, Gaze
from gazerig_protocol.messages.truth import Truth

_SAME_PULSE_NS = 2_000_000


@dataclass(frozen=True)
class Score:
    bundles: int
    lost: int  #: Counts a bundle that lacks any one frame.
    rate_hz: float
    gaze_valid_share: float  #: Of the open-eyed bundles. One with no sample counts as invalid.
    gaze_error_deg: float  #: The mean over every valid sample after the calibration, saccades included.
    calibrated_ns: int


def score(recording: Recording) -> Score:
    truths = list(recording.messages(Truth))
    times_ns = [truth.t_ns for truth in truths]
    gazes = {gaze.pulse: gaze for gaze in recording.messages(Gaze)}
    bundles = list(recording.messages(Bundle))
    calibrated_ns = next(
        (outcome.sent_ns for outcome in recording.messages(Calibration) if outcome.accepted), 0
    )
    valid, errors_deg = [], []
    for bundle in bundles:
        index = bisect_left(times_ns, bundle.t_ns - _SAME_PULSE_NS)
        if index == len(truths) or times_ns[index] > bundle.t_ns + _SAME_PULSE_NS:
            continue  # Its truth was published just before the recording began.
        truth, gaze = truths[index], gazes.get(bundle.pulse)
        if truth.eyes_open:
            valid.append(bool(gaze and gaze.valid))
        if gaze and gaze.valid and gaze.direction and bundle.t_ns > calibrated_ns:
            errors_deg.append(angle_deg(gaze.direction, truth.direction))
    if not errors_deg:
        raise GazerigError(f"The demo got no valid gaze. Its recording is {recording.folder}")
    verdict = verify(recording)
    rate_hz = 1e9 * (len(bundles) - 1) / (bundles[-1].t_ns - bundles[0].t_ns)
    return Score(
        verdict.bundles,
        verdict.lost + verdict.incomplete,
        rate_hz,
        fmean(valid),
        fmean(errors_deg),
        calibrated_ns,
    )
