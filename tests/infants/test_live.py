"""A patched infant on the one-camera rig, from pixels, through every process."""

import msgspec
import pytest

from gazerig_dataset import Recording
from gazerig_protocol.bus import Subscriber
from gazerig_protocol.messages.acuity import Acuity, Drawn
from gazerig_protocol.messages.gaze import UseEyes
from gazerig_protocol.messages.stimulus import Abort, Pause, Stimulus
from infants.live import infant_at, outcome, start_test
from support.rigs import eventually

pytestmark = pytest.mark.alone


def test_the_operator_blanks_and_stops_a_test_and_its_trials_are_scored_again(infant_rig):
    with (
        infant_at(infant_rig, "--infant", 12, "--acuity", 12, "--patch", "left", rate_hz=20) as live,
        Subscriber(live.runtime, Acuity) as progress,
        Subscriber(live.runtime, Stimulus) as stimuli,
    ):
        process = start_test(live, 12, "right")
        eventually(lambda: any(t.response == "hit" for one in progress.drain() for t in one.trials[1:]), 150)
        live.call(Pause(dark=True))
        eventually(lambda: any((s.phase, s.background) == ("blanked", 0) for s in stimuli.drain()))
        live.call(Pause(on=False))
        eventually(lambda: any(stimulus.phase == "acuity_trial" for stimulus in stimuli.drain()))
        live.call(Abort())
        done = outcome(process)

        assert (done.acuity.ending, process.returncode) == ("stopped", done.acuity.score.kind == "no_result")
        assert live.call(UseEyes("both")).eyes == "both"
        assert all(400 < trial.distance_mm < 650 for trial in done.acuity.trials)
        drawn = {one.t_ns for one in Recording(done.recordings[0]).messages(Drawn)}
        assert drawn >= {trial.onset_ns for trial in done.acuity.trials}
        again = msgspec.json.decode(
            live.run("gazerig", "acuity", "score", "--json", *done.recordings).stdout, type=Acuity
        )
        assert (again.trials, again.score) == (done.acuity.trials, done.acuity.score)
