"""Xiong, Huang and Liu's protocol on rendered people: frames of looks at two screens, and elsewhere."""

import math
import time
from typing import NamedTuple

import numpy as np

from gazerig_inference.preferential import mixture
from gazerig_inference.preferential.classifier import ANSWERS, Example, reader_for
from gazerig_inference.preferential.finder import shipped_finder
from gazerig_protocol.directions import bearing
from gazerig_protocol.fields import bearing_of, fields
from gazerig_protocol.messages.gaze import ScreenPoint
from inference.sitting import Sitting

REACH = 0.8  # Of the way from a field's centre to its edges.
AWAY_DEG = (5, 15)


class Look(NamedTuple):
    person: int
    target: ScreenPoint
    side: str | None  # None for a look away.
    readings: dict  # By kind of features.
    between: bool  # A look away that fell between the fields.


def outside_deg(rig, eye_mm, point):
    """How far a point is from the nearer field, as the subject sees it."""

    def seen(screen, x, y):
        return bearing(rig.screen(screen).point_mm(x, y) - eye_mm)

    at, gaps = seen(point.screen, point.x_px, point.y_px), []
    for centre, half in fields(rig):
        low, high = (seen(centre.screen, centre.x_px + s * half, centre.y_px - s * half) for s in (-1, 1))
        across, up = (
            max(low.real - at.real, at.real - high.real, 0),
            max(low.imag - at.imag, at.imag - high.imag, 0),
        )
        gaps.append(math.hypot(across, up))
    return min(gaps)


def apart_deg(rig, one, other):
    return abs(bearing_of(rig, one) - bearing_of(rig, other))


def near_field(rig, rng, side, reach):
    centre, half = fields(rig)[side]
    x, y = (rng.uniform(-reach, reach, 2) * half).tolist()
    return ScreenPoint(centre.screen, centre.x_px + x, centre.y_px + y)


def film(rig, person, seed, per_side, away=0, features=("paper",), times_s=None, **scene_options):
    """Each frame is read by itself, so the paper's reader searches every one."""
    sitting, rng, finder, looks = (
        Sitting(rig, seed, **scene_options),
        np.random.default_rng(seed),
        shipped_finder(),
        [],
    )
    plan = [(near_field(rig, rng, n % 2, REACH), ANSWERS[n % 2]) for n in range(2 * per_side)]
    while len(plan) < 2 * per_side + away:
        point = near_field(rig, rng, len(plan) % 2, 3.5)
        if AWAY_DEG[0] <= outside_deg(rig, rig.subject_mm, point) <= AWAY_DEG[1]:
            plan.append((point, None))
    for target, side in (plan[n] for n in rng.permutation(len(plan))):
        sitting.show(target)
        sitting.wait(1.2)
        while not sitting.scene.truth(sitting.scene.at(sitting.t_ns)).eyes_open:
            sitting.wait(0.1)
        sitting.film()
        readings = {}
        for kind in features:
            reader = reader_for(rig, kind, finder)
            start_s = time.process_time()
            readings[kind] = reader.read(sitting.frames[reader.optics.camera.name])
            if times_s is not None:
                times_s[kind].append(time.process_time() - start_s)
        left, right = (bearing_of(rig, field.centre).real for field in fields(rig))
        between = not side and left / 2 < bearing_of(rig, target).real < right / 2
        looks.append(Look(person, target, side, readings, between))
    return looks


def examples(looks, kind="paper"):
    return [Example(look.person, look.target, look.readings[kind]) for look in looks if look.side]


def figures(classifier, looks, kind="paper", rejection=None):
    """A frame in which no eye was read is dropped."""
    answers = [
        (look.side, classifier.answer(look.readings[kind], rejection) if look.readings[kind] else "neither")
        for look in looks
    ]
    return {
        "side_accuracy": float(
            np.mean([side == said for side, said in answers if side and said != "neither"])
        ),
        "dropped_share": float(np.mean([said == "neither" for side, said in answers if side])),
        "away_accepted": float(np.mean([said != "neither" for side, said in answers if not side])),
    }


def overlapping_classes(rng, people):
    """Features of two fields so near that kappa mixes them, with a detector's occasional blunder."""
    person, sides, eyes = (grid.ravel() for grid in np.meshgrid(range(people), (0, 1), [-1, 1] * 10))
    own = rng.normal((0, 0, 5.4), 1.5, (people, 3))[person]
    degrees = rng.uniform(-3, 3, (2, len(sides))) + own[:, :2].T + rng.standard_t(2, (2, len(sides)))
    x, y = 0.03 * np.clip(
        degrees + np.array([6 * (2 * sides - 1) + eyes * own[:, 2], 0 * sides + 10]), -40, 40
    )
    features = np.column_stack([x, y, x * y, x * x, y * y])
    return (features - features.mean(0)) / features.std(0), sides, person


def errors_before_and_after_mce(seed, trainings):
    """The mean error on 300 new people, of models trained on ten."""
    rng, errors = np.random.default_rng(seed), []
    for _ in range(trainings):
        features, sides, people = overlapping_classes(rng, 310)
        ten = people < 10
        models = (
            mixture.fit_by_em(features[ten], sides[ten]),
            mixture.fit(features[ten], sides[ten], people[ten]),
        )
        errors.append([np.mean(m.log_likelihoods(features[~ten]).argmax(1) != sides[~ten]) for m in models])
    return np.mean(errors, 0).tolist()
