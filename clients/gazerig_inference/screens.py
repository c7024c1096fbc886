"""Where gaze rays meet the screens."""

import math
from typing import NamedTuple

import numpy as np

from gazerig_protocol.errors import Refused
from gazerig_protocol.messages.base import Vec3
from gazerig_protocol.messages.gaze import ScreenPoint
from gazerig_protocol.rig import Matrix, Rig, Vector

# Gaze at a screen's very edge scatters across it, and dropping that half would bias the rest inwards.
MARGIN_MM = 15.0


class Ray(NamedTuple):
    origin_mm: Vector
    direction: Vector
    sd_rad: float


def plain(vector: Vector) -> Vec3:
    x, y, z = vector.tolist()
    return x, y, z


def unit(vector: Vector) -> Vector:
    return vector / math.hypot(*vector.tolist())


class Screens:
    """A rig's screens, each moved by the little that a calibration found it to be off."""

    def __init__(self, rig: Rig, shifts_mm: Matrix | None = None) -> None:
        self._screens = rig.screens
        self.names = [screen.name for screen in rig.screens]
        self._shifts_mm = np.zeros((len(self.names), 3)) if shifts_mm is None else shifts_mm
        # Plain numbers: at this size they are several times quicker than arrays.
        self._planes = [
            (screen, (screen.centre_mm + shift_mm).tolist(), screen.rotation.T.tolist())
            for screen, shift_mm in zip(rig.screens, self._shifts_mm, strict=True)
        ]

    def point_mm(self, point: ScreenPoint) -> Vector:
        if point.screen not in self.names:
            raise Refused(
                f"This rig has no screen {point.screen[:40]!r}. Use one of {', '.join(self.names)}."
            )
        if not math.isfinite(point.x_px + point.y_px) or max(abs(point.x_px), abs(point.y_px)) > 1e5:
            raise Refused(f"({point.x_px}, {point.y_px}) is no pixel. Give the target's place on its screen.")
        index = self.names.index(point.screen)
        return np.asarray(self._screens[index].point_mm(point.x_px, point.y_px) + self._shifts_mm[index])

    def hit(self, origin_mm: Vector, direction: Vector) -> ScreenPoint | None:
        point, outside_mm, _ = self._nearest(origin_mm, direction)
        return point if outside_mm <= MARGIN_MM else None

    def nearest(self, origin_mm: Vector, direction: Vector) -> str:
        point = self._nearest(origin_mm, direction)[0]
        return point.screen if point else self.names[0]

    def regard_mm(self, ray: Ray) -> Vector:
        """The point looked at, taken to be on the plane of the nearest screen."""
        return ray.origin_mm + self._nearest(ray.origin_mm, ray.direction)[2] * ray.direction

    def _nearest(self, origin_mm: Vector, direction: Vector) -> tuple[ScreenPoint | None, float, float]:
        """Where a ray meets the plane of the nearest screen, how far outside, and how far off."""
        (ox, oy, oz), (dx, dy, dz) = origin_mm.tolist(), direction.tolist()
        point, distance_mm, least_mm = None, 1e4, math.inf
        for screen, (cx, cy, cz), ((a, b, c), (d, e, f), (g, h, i)) in self._planes:
            x, y, z = ox - cx, oy - cy, oz - cz
            height_mm, closing = g * x + h * y + i * z, -(g * dx + h * dy + i * dz)
            if height_mm <= 0 or closing <= 0:
                continue
            reach_mm = height_mm / closing
            x, y, z = x + reach_mm * dx, y + reach_mm * dy, z + reach_mm * dz
            right_mm, up_mm, (width_mm, tall_mm) = (
                a * x + b * y + c * z,
                d * x + e * y + f * z,
                screen.size_mm,
            )
            if (outside_mm := max(abs(right_mm) - width_mm / 2, abs(up_mm) - tall_mm / 2)) < least_mm:
                least_mm, distance_mm, (width_px, tall_px) = outside_mm, reach_mm, screen.size_px
                x_px, y_px = (0.5 + right_mm / width_mm) * width_px, (0.5 - up_mm / tall_mm) * tall_px
                point = ScreenPoint(screen.name, x_px - 0.5, y_px - 0.5)
        return point, least_mm, distance_mm

    def combine(self, rays: list[Ray]) -> Ray:
        """From midway between the eyes to the mean of where they look, the steadier eye counting for more."""
        if len(rays) == 1:
            return rays[0]
        one, other = rays
        origin_mm = (one.origin_mm + other.origin_mm) / 2
        regard_mm = self.regard_mm(Ray(origin_mm, unit(one.direction + other.direction), 0.0))
        weights = [ray.sd_rad**-2 for ray in rays]
        toward = sum(
            weight * (ray.origin_mm - origin_mm + math.dist(regard_mm, ray.origin_mm) * ray.direction)
            for weight, ray in zip(weights, rays, strict=True)
        )
        return Ray(origin_mm, unit(np.asarray(toward)), sum(weights) ** -0.5)
