"""A pupil by Starburst (Li, Winfield and Parkhurst), with its steps and thresholds scaled to the picture."""

import math

import cv2
import numpy as np

from gazerig_inference.features import Ellipse
from gazerig_inference.features.kernel import Floats, Image, frozen, kernel, ring_level, sample
from gazerig_inference.features.spots import dark_spots
from gazerig_inference.preferential.symmetry import find_spots

_RAYS, _RETURN_RAYS, _FAN_RAD = 18, 7, math.radians(50)
_ROUNDS, _SETTLED_PX = 10, 1.0
_THRESHOLD, _LOWEST_THRESHOLD = 20.0, 2.0  # Of a step from dark to bright, in grey levels.
_GLINT_MM, _PUPIL_MM = 0.65, 2.3  # Usual radii.
_GLARE_LEVEL = 240  # No iris is this bright, so the edge is that of a reflection on spectacles.
_FLATTEST = 0.75  # Of the conic's two shape terms: a minor axis 0.38 of the major.
_LEAST_SUPPORT = 0.3  # The share of all rays that must end on the ellipse.
_GUESSES = 3
_PUPIL_IN_IRIS, _DARKER = 0.45, 1.3  # With no scale to go by, a blob with a darker core is an iris.
_SAMPLES = np.random.default_rng(0).random((48, 5))  # RANSAC's draws: a picture always gives one answer.


def find_pupil(image: Image) -> Ellipse | None:
    """In a picture of one eye, whose scale is guessed from the darkest blob."""
    image, (height, width) = frozen(image), image.shape
    cell_px = max(round(min(height, width) / 45), 1)
    for x, y, radius, _ in dark_spots(image, 0, 0, width, height, cell_px, min(height, width) / 3, _GUESSES):
        if pupil := _guessing(image, x, y, radius):
            core = _guessing(image, pupil.x, pupil.y, pupil.b * _PUPIL_IN_IRIS)
            inside = ring_level(image, core.x, core.y, 0.5 * core.b, 0.5) if core else math.inf
            is_iris = _DARKER * inside + 1 < ring_level(image, pupil.x, pupil.y, 0.75 * pupil.b, 0.5)
            return core if is_iris else pupil
    return None


def _guessing(image: Image, x: float, y: float, radius_px: float) -> Ellipse | None:
    px_per_mm = radius_px / _PUPIL_MM
    return pupil_near(image, complex(x, y), radius_px / 2, find_spots(image, px_per_mm)[:2], px_per_mm)


def pupil_near(
    image: Image, place: complex, reach_px: float, glints: Floats, px_per_mm: float
) -> Ellipse | None:
    """Starting from the darkest point within reach of a place. `glints` has rows that begin with x and y."""
    glint_px, filled = _GLINT_MM * px_per_mm + 0.5, image.copy()
    _fill(image, glints, glint_px, filled)
    smooth = frozen(np.asarray(cv2.GaussianBlur(filled, (0, 0), max(0.14 * px_per_mm, 0.7)), np.uint8))
    within = np.zeros_like(filled)
    cv2.circle(within, (round(place.real), round(place.imag)), round(reach_px), 1, -1)
    x, y = cv2.minMaxLoc(cv2.blur(filled.astype(np.float32), (round(px_per_mm) * 2 + 1,) * 2), within)[2]
    points = _burst(smooth, float(x), float(y), _PUPIL_MM * px_per_mm, glints, glint_px + 1)
    return _fit(points, max(0.11 * px_per_mm, 0.6)) if len(points) >= 2 * _RAYS else None


@kernel
def _fill(image: Image, glints: Floats, radius: float, out: Image) -> None:
    """Paint each glint over with what surrounds it."""
    ring = np.empty((12, 3))
    for glint in glints:
        x, y = glint[0], glint[1]
        for k in range(12):
            ring[k, 0] = x + (radius + 1) * math.cos(math.pi * k / 6)
            ring[k, 1] = y + (radius + 1) * math.sin(math.pi * k / 6)
            ring[k, 2] = sample(image, ring[k, 0], ring[k, 1])
        for j in range(max(int(y - radius), 0), min(int(y + radius) + 2, image.shape[0])):
            for i in range(max(int(x - radius), 0), min(int(x + radius) + 2, image.shape[1])):
                if (i - x) ** 2 + (j - y) ** 2 <= radius**2:
                    level = total = 0.0
                    for k in range(12):
                        weight = 1 / ((ring[k, 0] - i) ** 2 + (ring[k, 1] - j) ** 2)
                        level, total = level + weight * ring[k, 2], total + weight
                    out[j, i] = level / total + 0.5


@kernel
def _cast(
    image: Image,
    x: float,
    y: float,
    angle: float,
    radius: float,
    threshold: float,
    glints: Floats,
    glint_px: float,
) -> tuple[float, float]:
    """Where a ray's first step from dark to bright is steepest, or its start if there is none."""
    cos, sin, lag = math.cos(angle), math.sin(angle), max(0.15 * radius, 1.0)
    before = rise = 0.0
    for step in range(1, int(4 * radius)):
        ahead, behind = step + lag, step - lag
        after = sample(image, x + ahead * cos, y + ahead * sin) - sample(
            image, x + behind * cos, y + behind * sin
        )
        if rise > threshold and before <= rise > after:
            distance = step - 1 + 0.5 * (after - before) / (2 * rise - before - after + 1e-6)
            hit_x, hit_y = x + distance * cos, y + distance * sin
            if sample(image, hit_x + 4 * lag * cos, hit_y + 4 * lag * sin) > _GLARE_LEVEL:
                return x, y
            for glint in glints:  # An edge that was painted in is no evidence.
                if math.hypot(hit_x - glint[0], hit_y - glint[1]) < glint_px:
                    return x, y
            return hit_x, hit_y
        before, rise = rise, after
    return x, y


@kernel
def _burst(image: Image, x: float, y: float, radius: float, glints: Floats, glint_px: float) -> Floats:
    """Edge points: of rays from the centre, and of fans from each of those back across the pupil."""
    points, count, lowered = np.empty((_RAYS * (1 + _RETURN_RAYS), 2)), 0, 1.0
    for _ in range(_ROUNDS):
        # The paper's fixed threshold would pass over a faint pupil and stop at the iris's rim.
        contrast = ring_level(image, x, y, 1.5 * radius, 0.35) - ring_level(image, x, y, 0.3 * radius, 0.5)
        threshold, count = max(lowered * min(0.3 * contrast, _THRESHOLD), _LOWEST_THRESHOLD), 0
        for ray in range(_RAYS):
            angle = math.tau * ray / _RAYS
            hit = _cast(image, x, y, angle, radius, threshold, glints, glint_px)
            if hit == (x, y):
                continue
            points[count] = hit
            count += 1
            for turn in range(_RETURN_RAYS):
                back = angle + math.pi + _FAN_RAD * (2 * turn / (_RETURN_RAYS - 1) - 1)
                across = _cast(image, hit[0], hit[1], back, radius, threshold, glints, glint_px)
                if across != hit:
                    points[count] = across
                    count += 1
        if count < 2 * _RAYS:
            lowered *= 0.7
            continue
        last_x, last_y = x, y
        x, y = points[:count, 0].sum() / count, points[:count, 1].sum() / count
        if math.hypot(x - last_x, y - last_y) < _SETTLED_PX:
            break
    return points[:count]


def _fit(points: Floats, tolerance_px: float) -> Ellipse | None:
    """RANSAC on five normalised points, for x^2 + y^2 = p (x^2 - y^2) + q 2xy + d x + e y + f."""
    middle = points.mean(0)
    scale = float(np.sqrt(((points - middle) ** 2).sum(1).mean()))
    u, v = ((points - middle) / scale).T
    terms, squares = np.column_stack([u * u - v * v, 2 * u * v, u, v, np.ones_like(u)]), u * u + v * v

    def solve(rows: Floats, values: Floats) -> Floats:
        across = rows.swapaxes(-1, -2)
        return np.asarray(
            np.linalg.solve(across @ rows + 1e-9 * np.eye(5), across @ values[..., None])[..., 0]
        )

    def inliers(curves: Floats) -> "np.typing.NDArray[np.bool_]":
        p, q, d, e, _ = np.moveaxis(curves[..., None], -2, 0)
        slope = np.hypot(2 * (u - p * u - q * v) - d, 2 * (v + p * v - q * u) - e)
        near = np.abs(squares - curves @ terms.T) < slope * tolerance_px / scale
        return np.asarray(near & (p * p + q * q < _FLATTEST**2))

    chosen = (_SAMPLES * len(points)).astype(np.intp)
    votes = inliers(solve(terms[chosen], squares[chosen]))
    fitting = votes[votes.sum(1).argmax()]
    for _ in range(2):
        curve = solve(terms[fitting], squares[fitting])
        fitting = inliers(curve)
    if fitting.sum() < _LEAST_SUPPORT * _RAYS * _RETURN_RAYS:
        return None
    p, q, d, e, f = curve.tolist()
    flat = math.hypot(p, q)
    x, y = ((1 + p) * d + q * e) / (2 - 2 * flat**2), (q * d + (1 - p) * e) / (2 - 2 * flat**2)
    major, minor = (scale * math.sqrt(max(f + (d * x + e * y) / 2, 0) / (1 + s * flat)) for s in (-1, 1))
    angle_deg = math.degrees(math.atan2(q, p) / 2) % 180
    return Ellipse(float(middle[0] + x * scale), float(middle[1] + y * scale), major, minor, angle_deg)
