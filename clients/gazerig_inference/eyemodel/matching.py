"""Which bright spot is which LED's glint.

Supposing that one spot is one LED's fixes the direction of gaze, and so where every other glint must lie
beside the pupil in every view. Each such guess is scored by the glints that it explains and by those that it
wrongly expects. A grid of LEDs half hidden by a lid fits more than one guess, so the closest rivals are each
fitted in full, and the pupil's outline decides between them.
"""

import math

import numpy as np

from gazerig_inference.eyemodel import anatomy as an
from gazerig_inference.eyemodel import forward as fw
from gazerig_inference.eyemodel.solver import OUTLIER_SD, settle, variance
from gazerig_inference.eyemodel.vectors import helper, inner, kernel, minus, normalised, plus, triple, whole
from gazerig_protocol.messages.base import Vec3
from gazerig_protocol.rig import Matrix, Vector

GLINT_SD_PX = 0.12
# What `fit_eye` reports after the gaze ray's six numbers.
SD_RAD, MARGIN, EDGE_MISFIT, GLINTS, RADIUS_SD, PIVOT_SDS, REPORT_SIZE = range(6, 13)
_CORNEA_MM = 5.8
_CONVINCING_SCORE = 3.0
_MOST_FOR_STAYING = 2.0  # What nearness to the last gaze may add to a guess: a little over one glint.
_MOST_FOR_THE_PIVOT = 4.0
_RIVALS = 3
_CLOSE_SCORE = 2.5
_SAME_GUESS_RAD = 0.14


@helper
def _entrance(traits: Vector, cos: float) -> float:
    """How far from the cornea's centre the pupil seems to be, seen from an angle."""
    distance = traits[an.PUPIL_DISTANCE]
    paraxial = an.INDEX * distance / (1 + distance * (an.INDEX - 1) / traits[an.RADIUS])
    return float(paraxial * (1.08 - 0.08 * cos * cos))


@helper
def _aim(state: Vector, pupil: Vec3, sight: Vec3, traits: Vector, head: Matrix) -> fw.Posed:
    """Turn the eye about its pupil."""
    state[fw.AZIMUTH], state[fw.ELEVATION] = math.atan2(sight[0], -sight[2]), math.asin(sight[1])
    state[0], state[1], state[2] = plus(pupil, -_entrance(traits, 0.9), sight)
    return fw.pose(state, traits, head)


@helper
def _anchor(eye: fw.Posed, traits: Vector, views: Matrix, view: int, state: Vector) -> None:
    """Shift a view so that the model's pupil lies on the one seen."""
    camera = triple(views, view, fw.POSITION)
    away = minus(eye.centre, camera)
    depth = inner(away, triple(views, view, fw.FORWARD))
    distance = _entrance(traits, inner(away, eye.axis) / depth)
    pupil = fw.placed(eye, 1.1 * traits[an.PUPIL_X], 1.1 * traits[an.PUPIL_Y], distance)
    x, y = fw.image_of(eye, pupil, camera, views, view)
    state[fw.SHIFTS + 2 * view] = (views[view, fw.PUPIL] - x) * depth
    state[fw.SHIFTS + 2 * view + 1] = (views[view, fw.PUPIL + 1] - y) * depth


@helper
def _expect(eye: fw.Posed, state: Vector, views: Matrix, view: int, led: Vec3, rounds: int) -> Vec3:
    """Where an LED's glint should be in a view, and the chance that it shows: none if off the cornea."""
    camera = fw.camera_for(state, views, view)
    point = fw.mirror_point(eye, camera, led, rounds)
    across, up, _ = fw.local(eye, minus(point, eye.centre))
    reach = math.sqrt(across * across + up * up)
    x, y = fw.image_of(eye, point, camera, views, view)
    if not reach < _CORNEA_MM:
        return x, y, 0.0
    # Lids hide glints, and shade the cornea from LEDs above them or far to the side.
    toward = fw.local(eye, normalised(minus(led, point)))
    clear = min(_CORNEA_MM - 0.3 - reach, 3.4 - up - 1.5 * toward[1], 6 * toward[2] - 2)
    return x, y, min(max(clear / 1.5, 0.02), 1.0)


@helper
def _pair_up(
    eye: fw.Posed,
    state: Vector,
    views: Matrix,
    leds: Matrix,
    spots: Matrix,
    gate_mm: float,
    rounds: int,
    marks: Matrix,
    count: int,
) -> tuple[float, int]:
    """Append each LED's nearest spot within the gate to `count` marks. Returns a score and the new count."""
    score = 0.0
    for view in range(len(views)):
        depth = inner(minus(eye.centre, triple(views, view, fw.POSITION)), triple(views, view, fw.FORWARD))
        taken = 0
        for led in range(len(leds)):
            x, y, chance = _expect(eye, state, views, view, triple(leds, led, 0), rounds)
            if chance == 0:
                continue
            nearest, best = -1, 1.0
            for n in range(len(spots)):
                gap = ((spots[n, 1] - x) ** 2 + (spots[n, 2] - y) ** 2) * (depth / gate_mm) ** 2
                if spots[n, 0] == view and gap < best and not taken >> n % 63 & 1:
                    nearest, best = n, gap
            if nearest < 0:
                score -= 1.2 * chance
                continue
            taken |= 1 << nearest % 63
            score += (1 + 0.5 * chance) * (1 - best) * spots[nearest, 3]
            marks[count, 0], marks[count, 1] = view, led
            marks[count, 2], marks[count, 3] = spots[nearest, 1], spots[nearest, 2]
            marks[count, 4] = GLINT_SD_PX * (2 - chance) / spots[nearest, 3]
            count += 1
    return score, count


@helper
def _pupil_position(views: Matrix, expected: Vector) -> Vec3:
    """On the first view's ray to the pupil, as near as can be to the other rays and to where it should be."""
    camera, ray = (
        triple(views, 0, fw.POSITION),
        fw.ray_of(views, whole(0), views[0, fw.PUPIL], views[0, fw.PUPIL + 1]),
    )
    weight = 1 / expected[fw.CENTRE_SD] ** 2
    total = weight * (inner(minus((expected[0], expected[1], expected[2]), camera), ray) - 4)
    for view in range(1, len(views)):
        other = fw.ray_of(views, view, views[view, fw.PUPIL], views[view, fw.PUPIL + 1])
        across = plus(ray, -inner(ray, other), other)
        total += inner(minus(triple(views, view, fw.POSITION), camera), across)
        weight += inner(across, across)
    return plus(camera, total / weight, ray)


@helper
def _guess(
    state: Vector, pupil: Vec3, traits: Vector, head: Matrix, views: Matrix, led: Vec3, spots: Matrix, n: int
) -> bool:
    """Turn the eye so that spot `n` is an LED's glint. False if no turn does it."""
    view = int(spots[n, 0])
    right, down = triple(views, view, fw.RIGHT), triple(views, view, fw.DOWN)
    toward = minus(triple(views, view, fw.POSITION), pupil)
    depth, toward = math.sqrt(inner(toward, toward)), normalised(toward)
    # A sphere gives the first turn, and the model corrects it.
    normal, reach = normalised(plus(toward, 1.0, normalised(minus(led, pupil)))), _entrance(traits, 0.8)
    gap = plus(
        plus((0.0, 0.0, 0.0), views[view, fw.PUPIL] - spots[n, 1], right),
        views[view, fw.PUPIL + 1] - spots[n, 2],
        down,
    )
    lean = plus(plus((0.0, 0.0, 0.0), depth / reach, gap), traits[an.RADIUS] / reach, normal)
    for attempt in range(2):
        lean = plus(lean, -inner(lean, toward), toward)
        if inner(lean, lean) > (0.9 if attempt else 1.2):
            return False
        sight = normalised(plus(lean, math.sqrt(max(1 - inner(lean, lean), 0.1)), toward))
        eye = _aim(state, pupil, sight, traits, head)
        _anchor(eye, traits, views, view, state)
        x, y, chance = _expect(eye, state, views, view, led, whole(1))
        if attempt:
            return chance > 0 and inner(eye.sight, triple(head, 2, 0)) > 0.35
        lean = plus(
            plus(lean, (x - spots[n, 1]) * depth / reach, right), (y - spots[n, 2]) * depth / reach, down
        )
    return False


@helper
def _pivot_sds(eye: fw.Posed, views: Matrix, expected: Vector) -> float:
    """How far from where it should be the eye turns, across the first view. The wrong LED puts it far off."""
    then = (expected[fw.SIGHT_THEN], expected[fw.SIGHT_THEN + 1], expected[fw.SIGHT_THEN + 2])
    off = plus(
        minus(eye.centre, (expected[0], expected[1], expected[2])), an.PIVOT_MM, minus(then, eye.sight)
    )
    line = normalised(minus(eye.centre, triple(views, 0, fw.POSITION)))
    return float(math.sqrt(max(inner(off, off) - inner(off, line) ** 2, 0.0)) / expected[fw.PIVOT_SD])


@helper
def _pivot_cost(sds: float) -> float:
    return min(0.4 * sds * sds, _MOST_FOR_THE_PIVOT)


@helper
def _edge_misfit(errors: Matrix, edges: int) -> float:
    total = 0.0
    for n in range(edges):
        total += math.log(1 + (errors[n, 0] / OUTLIER_SD) ** 2)
    return total


@helper
def _report(
    state: Vector,
    traits: Vector,
    head: Matrix,
    system: Matrix,
    errors: Matrix,
    edges: int,
    marks: Matrix,
    out: Vector,
) -> None:
    fw.line_of_sight(state, traits, head, out)
    out[SD_RAD] = math.sqrt(variance(system, whole(fw.AZIMUTH)) + variance(system, whole(fw.ELEVATION)))
    out[RADIUS_SD] = math.sqrt(variance(system, whole(fw.PUPIL_RADIUS)))
    out[EDGE_MISFIT], out[GLINTS], first = 0.0, len(marks) - edges, 0
    for n in range(1, edges + 1):  # The worst view's, since one false pupil spoils the fit.
        if n == edges or marks[n, 0] != marks[first, 0]:
            out[EDGE_MISFIT], first = (
                max(out[EDGE_MISFIT], _edge_misfit(errors[first:], n - first) / (n - first)),
                n,
            )


@helper
def _with_room(edges: Matrix, glints: int) -> Matrix:
    marks = np.empty((len(edges) + glints, 5))
    for n in range(len(edges)):
        for k in range(5):
            marks[n, k] = edges[n, k]
    return marks


@kernel
def follow_eye(
    state: Vector,
    traits: Vector,
    head: Matrix,
    expected: Vector,
    views: Matrix,
    leds: Matrix,
    edges: Matrix,
    spots: Matrix,
) -> tuple[Matrix, Vector]:
    """As `fit_eye`, for an eye that has hardly turned since it had `state`, which is moved on."""
    marks, first, report = _with_room(edges, len(views) * len(leds)), len(edges), np.zeros(REPORT_SIZE)
    errors, system = np.empty((len(marks), 2)), np.empty((len(state) + 1, len(state)))
    _, count = _pair_up(fw.pose(state, traits, head), state, views, leds, spots, 0.45, whole(2), marks, first)
    if count > first:
        settle(state, traits, head, expected, views, leds, marks[:count], 3 * OUTLIER_SD, errors, system)
        _report(state, traits, head, system, errors, first, marks[:count], report)
        report[PIVOT_SDS] = _pivot_sds(fw.pose(state, traits, head), views, expected)
    return marks[:count], report


@kernel
def fit_eye(
    traits: Vector, head: Matrix, expected: Vector, views: Matrix, leds: Matrix, edges: Matrix, spots: Matrix
) -> tuple[Vector, Matrix, Vector]:
    """One eye's state, the marks that it rests on, and a report; no marks if no spot can be a glint.

    A row of `spots` is a view, an image point, and how much like a glint it looks, from 0 to 1.
    """
    size, first = fw.SHIFTS + 2 * len(views), len(edges)
    marks, kept = _with_room(edges, len(views) * len(leds)), _with_room(edges, len(views) * len(leds))
    errors, system = np.empty((len(marks), 2)), np.empty((size + 1, size))
    state, best, report = np.zeros(size), np.zeros(size), np.zeros(REPORT_SIZE)
    pupil = _pupil_position(views, expected)
    away = minus(pupil, triple(views, 0, fw.POSITION))
    radius_mm = views[0, fw.PUPIL + 2] * math.sqrt(inner(away, away)) / 1.13
    gate_mm = 0.55 + (min(expected[fw.CENTRE_SD], 60.0) / 200 if len(views) == 1 else 0.0)

    guesses = np.empty((len(spots) * len(leds), 4))  # A score and a visual axis.
    made, top = 0, -1e9
    for k in range(len(guesses)):
        n, led = k // len(leds), triple(leds, k % len(leds), 0)
        if spots[n, 0] > 0 and top > _CONVINCING_SCORE:
            break
        if spots[n, 3] < 0.5 or not _guess(state, pupil, traits, head, views, led, spots, n):
            continue
        eye, known = fw.pose(state, traits, head), False
        for other in range(made):  # Each true glint leads to the same guess.
            known |= inner(eye.sight, triple(guesses, other, 1)) > math.cos(_SAME_GUESS_RAD / 4)
        if not known:
            for view in range(len(views)):
                _anchor(eye, traits, views, view, state)
            score, _ = _pair_up(eye, state, views, leds, spots, gate_mm, whole(1), marks, first)
            score -= _pivot_cost(_pivot_sds(eye, views, expected))
            guesses[made, 0], top = score, max(top, score)
            guesses[made, 1], guesses[made, 2], guesses[made, 3] = eye.sight
            made += 1
    guesses = guesses[:made]

    best_score, runner_up, best_count = -1e9, -1e9, 0
    for _ in range(_RIVALS):
        pick, floor = -1, max(top - _CLOSE_SCORE, -1e8)
        for k in range(len(guesses)):
            if guesses[k, 0] > floor:
                pick, floor = k, guesses[k, 0]
        if pick < 0:
            break
        sight = triple(guesses, pick, 1)
        for k in range(len(guesses)):
            if inner(sight, triple(guesses, k, 1)) > math.cos(_SAME_GUESS_RAD):
                guesses[k, 0] = -1e9
        eye = _aim(state, pupil, sight, traits, head)
        state[fw.PUPIL_RADIUS] = radius_mm
        for view in range(len(views)):
            _anchor(eye, traits, views, view, state)
        score, count = _pair_up(eye, state, views, leds, spots, gate_mm, whole(1), marks, first)
        for attempt in range(2):
            scale, before = (3.0 if attempt else 9.0) * OUTLIER_SD, count
            settle(state, traits, head, expected, views, leds, marks[:count], scale, errors, system)
            eye = fw.pose(state, traits, head)
            score, count = _pair_up(eye, state, views, leds, spots, 0.3, whole(2), marks, first)
            if count == before:
                break
        pivot_sds = _pivot_sds(eye, views, expected)
        score -= 0.12 * _edge_misfit(errors, first) + _pivot_cost(pivot_sds)
        for i in range(3):
            score -= 0.25 * ((state[i] - expected[i]) / expected[fw.CENTRE_SD]) ** 2
        jump = minus(
            eye.sight, (expected[fw.SIGHT_THEN], expected[fw.SIGHT_THEN + 1], expected[fw.SIGHT_THEN + 2])
        )
        score -= min(inner(jump, jump) / expected[fw.SIGHT_SD] ** 2, _MOST_FOR_STAYING)
        if count == first or not math.isfinite(score):
            continue
        turned = abs(state[fw.AZIMUTH] - best[fw.AZIMUTH]) + abs(state[fw.ELEVATION] - best[fw.ELEVATION])
        if turned > 0.05:
            runner_up = max(runner_up, min(score, best_score))
        if score > best_score:
            best_score, best_count = score, count
            for i in range(size):
                best[i] = state[i]
            for n in range(first, count):
                for k in range(5):
                    kept[n, k] = marks[n, k]
            _report(state, traits, head, system, errors, first, marks[:count], report)
            report[PIVOT_SDS] = pivot_sds
    report[MARGIN] = best_score - runner_up
    return best, kept[:best_count], report
