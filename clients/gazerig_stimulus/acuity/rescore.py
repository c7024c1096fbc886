"""Judge a recorded test's trials again from the recorded gaze, and score them."""

from collections.abc import Sequence

from msgspec.structs import replace

from gazerig_dataset import Recording
from gazerig_protocol.fields import bearing_of
from gazerig_protocol.messages.acuity import Acuity, Trial
from gazerig_protocol.messages.gaze import Gaze
from gazerig_stimulus.acuity.belief import Belief
from gazerig_stimulus.acuity.looking import Judge
from gazerig_stimulus.gazing import Sampler


def rescore(acuity: Acuity, recordings: Sequence[Recording]) -> Acuity:
    """A trial whose gaze is in none of the recordings is void."""
    trials = tuple(_judged(acuity, trial, recordings) for trial in acuity.trials)
    return replace(acuity, trials=trials, score=Belief(acuity.child, acuity.procedure, trials).score())


def _judged(acuity: Acuity, trial: Trial, recordings: Sequence[Recording]) -> Trial:
    for recording in recordings:
        places, sampler = [bearing_of(recording.rig, place) for place in trial.places], Sampler(recording.rig)
        judge = Judge(
            acuity.procedure, places, trial.zone_deg, complex(*trial.offset_deg), trial.start is not None
        )
        gazes = recording.messages(Gaze, trial.onset_ns + 1, trial.end_ns)
        if any(judge(sampler.sample(gaze, trial.onset_ns)) for gaze in gazes):
            return replace(trial, response=judge.response(trial.target))
    return replace(trial, response="void")
