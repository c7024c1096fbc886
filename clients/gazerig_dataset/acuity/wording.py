"""A test's outcome in words."""

from gazerig_dataset.acuity import norms
from gazerig_protocol.messages.acuity import Acuity

EYES = {"both": "Both eyes", "left": "Left eye", "right": "Right eye"}
PROCEDURES = {"patch": "gaze-contingent patch", "sides": "left/right preferential looking"}
ENDINGS = {
    "precise": "",
    "time": "The time was up.",
    "inattentive": "It ended because the child stopped looking, or the eyes were not tracked.",
    "stopped": "The operator stopped it.",
    "not_begun": "",
    None: "It has not ended, or was cut off.",
}
CAUTION = "This is a research tool, not a diagnosis."
_VERDICTS = {
    "normal": "Normal for the age: the whole interval is above",
    "below_normal": "Below normal for the age: the whole interval is under",
    "undecided": "Undecided: these trials do not place it against",
}


def verdict(acuity: Acuity) -> str:
    score = acuity.score
    if score.kind == "no_result":
        return ""
    if score.age_limit_cpd is None:
        return f"The norms of {norms.NAME} do not cover this age."
    limit = f"the lower limit of {norms.NAME}, {score.age_limit_cpd:.1f} cycles per degree"
    return f"{_VERDICTS[score.verdict]} {limit}."


def describe(acuity: Acuity) -> str:
    parts = f"{EYES[acuity.child.eye]}:", acuity.score.summary, verdict(acuity), ENDINGS[acuity.ending]
    return " ".join(filter(None, (*parts, "Simulated." * acuity.simulated, CAUTION)))
