"""Calibrate, validate and drift-check. We sequence the targets, and inference fits and scores the looks."""

import statistics
from collections.abc import Sequence

from gazerig_protocol.messages.gaze import (
    Calibrate,
    Calibration,
    CurrentCalibrations,
    DriftCheck,
    Look,
    ScreenPoint,
    Validate,
)
from gazerig_protocol.messages.stimulus import RunCalibration, RunDriftCheck, RunValidation
from gazerig_protocol.rig import Rig
from gazerig_stimulus import targets
from gazerig_stimulus.script import GREY, Script, StimulusError, ask, show

DARK, BRIGHT = 0.1, 0.9
PUPIL_S = 1.0  # Added to a look when the brightness changes, for the pupils to follow.
REDO_ROUNDS = 2
BAD_POINT_DEG = 1.0
BAD_POINT_OVER_MEDIAN = 2.5

Plan = Sequence[tuple[ScreenPoint, float]]  #: Targets, each with its background.
Order = RunCalibration | RunValidation | RunDriftCheck


def carry_out(order: Order, rig: Rig, covered: Rig) -> Script[Calibration]:
    """`covered` is the rig with only the screens on which targets can be shown."""
    yield from ask(CurrentCalibrations())  # If inference is absent, say so before the subject has worked.
    if isinstance(order, RunDriftCheck):
        return (yield from drift_check(covered))
    if isinstance(order, RunValidation):
        return (yield from validate(covered, order.points))
    if order.redo:
        return (yield from redo(rig, order.redo))
    return (yield from calibrate(rig, calibration_plan(covered, order.points, order.two_brightnesses)))


def calibration_plan(rig: Rig, points: int, two_brightnesses: bool = False) -> Plan:
    grid = targets.grid(rig, points, targets.CALIBRATION_REACH)
    if two_brightnesses:
        return [(target, DARK) for target in grid] + [(target, BRIGHT) for target in reversed(grid)]
    return [(target, GREY) for target in grid]


def calibrate(rig: Rig, plan: Plan, redo_rounds: int = REDO_ROUNDS) -> Script[Calibration]:
    """Returns the calibration that is now in force, or else the last one refused."""
    looks = yield from _looks(rig, "calibration", plan)
    latest = best = yield from ask(Calibrate(tuple(looks)))
    for _ in range(redo_rounds):
        if not (bad := bad_points(latest)):
            break
        latest = yield from _again(rig, looks, plan, bad)
        best = latest if latest.accepted or not best.accepted else best
    return best


def redo(rig: Rig, numbers: Sequence[int]) -> Script[Calibration]:
    """Show some points of the calibration in force again, counted from 1, and fit it anew."""
    current = yield from ask(CurrentCalibrations())
    looks = list(current[0].looks) if current else []
    if not looks:
        raise StimulusError("No calibration is in force, so there is no point to redo. Calibrate in full.")
    if not all(1 <= number <= len(looks) for number in numbers):
        raise StimulusError(f"The calibration has points 1 to {len(looks)}. Choose among those.")
    plan = [(look.target, GREY) for look in looks]
    return (yield from _again(rig, looks, plan, sorted({number - 1 for number in numbers})))


def validate(rig: Rig, points: int) -> Script[Calibration]:
    plan = [(target, GREY) for target in targets.grid(rig, points, targets.VALIDATION_REACH)]
    looks = yield from _looks(rig, "validation", plan)
    return (yield from ask(Validate(tuple(looks))))


def drift_check(rig: Rig) -> Script[Calibration]:
    (look,) = yield from _looks(rig, "drift_check", [(targets.straight_ahead(rig), GREY)])
    return (yield from ask(DriftCheck(look)))


def bad_points(result: Calibration) -> list[int]:
    """Points with no data, or far worse than the rest. If most are bad, showing them again will not help."""
    errors = [point.error_deg for point in result.points]
    typical = statistics.median([error for error in errors if error is not None] or [0.0])
    limit = max(BAD_POINT_DEG, BAD_POINT_OVER_MEDIAN * typical)
    bad = [place for place, error in enumerate(errors) if error is None or error > limit]
    return bad if len(bad) <= max(1, len(errors) / 2) else []


def _again(rig: Rig, looks: list[Look], plan: Plan, places: Sequence[int]) -> Script[Calibration]:
    fresh = yield from _looks(rig, "calibration", [plan[place] for place in places])
    for place, look in zip(places, fresh, strict=True):
        looks[place] = look
    return (yield from ask(Calibrate(tuple(looks))))


def _looks(rig: Rig, phase: str, plan: Plan) -> Script[list[Look]]:
    looks: list[Look] = []
    lit = GREY
    for target, background in plan:
        seconds = targets.look_seconds(looks[-1].target if looks else None, target)
        view = targets.target_view(rig, phase, target, background)
        shown = yield from show(view, seconds + (PUPIL_S if background != lit else 0))
        looks.append(Look(target, shown.onset_ns, shown.end_ns))
        lit = background
    return looks
