"""Where a procedure puts its attention getters and gratings, on any rig."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gazerig_protocol.fields import bearing_of, fields, viewing_distance_mm
from gazerig_protocol.messages.acuity import Procedure
from gazerig_protocol.messages.base import Vec3
from gazerig_protocol.messages.gaze import ScreenPoint
from gazerig_protocol.rig import Rig, Screen

_SPACING_DEG, _LEAST_SPACING_DEG = 7.5, 5.5  # Of the patch's lattice: what uncalibrated gaze can tell apart.
_COLUMNS, _ROWS = 5, 3
_PATCH_SHARE = 0.46  # Of the spacing, for the patch's radius.
_SIDE_RADIUS_DEG, _SIDE_ZONE_DEG = 6.0, 9.0
_LARGEST_HALF_PX = 500


class Site(NamedTuple):
    point: ScreenPoint
    bearing: complex
    at_mm: Vec3
    pixel_mm: Vec3  #: From one row of pixels to the next.

    def px_per_deg(self, eye_mm: Vec3) -> float:
        """Across the stripes, which a screen seen from above or below foreshortens."""
        sight = [at - eye for at, eye in zip(self.at_mm, eye_mm, strict=True)]
        distance_mm = math.hypot(*sight)
        along_mm = sum(a * b for a, b in zip(sight, self.pixel_mm, strict=True)) / distance_mm
        return math.radians(distance_mm) / math.sqrt(math.hypot(*self.pixel_mm) ** 2 - along_mm**2)


@dataclass(frozen=True)
class Layout:
    procedure: Procedure
    screens: tuple[Screen, ...]
    sites: tuple[Site, ...]
    choices: dict[Site, tuple[Site, ...]]  #: Where a trial may start, and where its grating may then be.
    radius_mm: float  #: Of a grating.
    zone_deg: float  #: Gaze this near to a site is on it.


def site_at(rig: Rig, point: ScreenPoint) -> Site:
    here, below = (rig.screen(point.screen).point_mm(point.x_px, point.y_px + rows) for rows in (0, 1))
    return Site(point, bearing_of(rig, point), tuple(here.tolist()), tuple((below - here).tolist()))


def half_px(screen: Screen, radius_mm: float) -> int:
    return min(int(radius_mm * screen.size_px[1] / screen.size_mm[1]), _LARGEST_HALF_PX)


def sides(rig: Rig) -> Layout:
    """A trial starts between the fields; or on either, if there is no screen between them."""
    left, right = fields(rig)
    screens = tuple(rig.screen(name) for name in dict.fromkeys((left.centre.screen, right.centre.screen)))
    pair = site_at(rig, left.centre), site_at(rig, right.centre)
    middle = ScreenPoint(screens[0].name, (left.centre.x_px + right.centre.x_px) // 2, left.centre.y_px)
    starts = (site_at(rig, middle),) if len(screens) == 1 else pair
    field_mm = left.half_px * screens[0].size_mm[1] / screens[0].size_px[1]
    radius_mm = min(0.98 * field_mm, _across_mm(rig, _SIDE_RADIUS_DEG))
    zone_deg = min(_SIDE_ZONE_DEG, 0.3 * abs(pair[0].bearing - pair[1].bearing))
    return Layout(
        "sides",
        screens,
        tuple(dict.fromkeys(pair + starts)),
        dict.fromkeys(starts, pair),
        radius_mm,
        zone_deg,
    )


def patch(rig: Rig) -> Layout | None:
    """A lattice, on which the grating comes beside wherever the child looks. None if it does not fit."""
    left, right = fields(rig)
    screens = sides(rig).screens
    centres = [left.centre, right.centre]
    if len(screens) == 1:
        centres = [ScreenPoint(screens[0].name, (left.centre.x_px + right.centre.x_px) / 2, left.centre.y_px)]
    spacing_mm = min(_across_mm(rig, _SPACING_DEG), *(min(screen.size_mm) / 2.02 for screen in screens))
    if spacing_mm < _across_mm(rig, _LEAST_SPACING_DEG):
        return None
    neighbours: dict[Site, tuple[Site, ...]] = {}
    for screen, centre in zip(screens, centres, strict=True):
        lines = []
        for axis, (middle_px, most) in enumerate(((centre.x_px, _COLUMNS), (centre.y_px, _ROWS))):
            step_px = spacing_mm * screen.size_px[axis] / screen.size_mm[axis]
            count = min(int(screen.size_px[axis] / step_px), most if len(screens) == 1 else 2)
            middle_px = np.clip(
                middle_px, count * step_px / 2, screen.size_px[axis] - 1 - count * step_px / 2
            )
            lines.append([round(middle_px + step_px * (n - (count - 1) / 2)) for n in range(count)])
        lattice = {
            (i, j): site_at(rig, ScreenPoint(screen.name, x, y))
            for i, x in enumerate(lines[0])
            for j, y in enumerate(lines[1])
        }
        for (i, j), site in lattice.items():
            neighbours[site] = tuple(s for (k, m), s in lattice.items() if max(abs(k - i), abs(m - j)) == 1)
    enough = min(5, max(map(len, neighbours.values())))  # A corner would make guessing easy.
    choices = {site: near for site, near in neighbours.items() if len(near) >= enough}
    zone_deg = min(abs(site.bearing - other.bearing) for site, near in choices.items() for other in near) / 2
    return Layout("patch", screens, tuple(neighbours), choices, _PATCH_SHARE * spacing_mm, zone_deg)


def _across_mm(rig: Rig, angle_deg: float) -> float:
    return viewing_distance_mm(rig) * math.radians(angle_deg)
