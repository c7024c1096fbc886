"""Where a rig shows left and right. The classifier is trained on these fields, and the test draws in them."""

import math
from typing import NamedTuple

import numpy as np

from gazerig_protocol.directions import bearing
from gazerig_protocol.errors import RigFileError
from gazerig_protocol.messages.gaze import ScreenPoint
from gazerig_protocol.rig import Rig, Screen, Vector

SIDES = ("left", "right")
# As shares of the viewing distance: Xiong, Huang and Liu's screens, which smaller ones cut short.
_ASIDE, _HALF_SIDE = 0.312, 0.124


class Field(NamedTuple):
    """A square on a screen."""

    centre: ScreenPoint
    half_px: int


def bearing_of(rig: Rig, point: ScreenPoint) -> complex:
    """From the seat."""
    return bearing(rig.screen(point.screen).point_mm(point.x_px, point.y_px) - rig.subject_mm)


def viewing_distance_mm(rig: Rig) -> float:
    ahead = min(rig.screens, key=lambda screen: abs(screen.centre_mm[0] - rig.subject_mm[0]))
    return rig.subject_mm[2] - ahead.centre_mm[2]


def fields(rig: Rig) -> tuple[Field, Field]:
    """The left and the right: on one screen if it is wide enough, since screens differ, and else on two."""
    distance_mm = viewing_distance_mm(rig)
    wishes = [np.add(rig.subject_mm, (sign * _ASIDE * distance_mm, 0, -distance_mm)) for sign in (-1, 1)]
    screens = [
        min(rig.screens, key=lambda screen: math.dist(wish, screen.point_mm(*_nearest_px(screen, wish, 0))))
        for wish in wishes
    ]
    shared = screens[0] is screens[1]
    half_mm = min(
        _HALF_SIDE * distance_mm,
        *(min(s.size_mm[0] / (6 if shared else 2), s.size_mm[1] / 2) for s in screens),
    )
    found = []
    for screen, wish in zip(screens, wishes, strict=True):
        half_px = min(int(half_mm * screen.size_px[1] / screen.size_mm[1]), (min(screen.size_px) - 1) // 2)
        found.append(Field(ScreenPoint(screen.name, *_nearest_px(screen, wish, half_px)), half_px))
    left, right = found
    if half_mm <= 0 or not bearing_of(rig, left.centre).real < 0 < bearing_of(rig, right.centre).real:
        raise RigFileError(
            f"Rig {rig.name!r} has no screen to both the left and the right of the subject. "
            "Check subject_mm and the screens' centre_mm."
        )
    return left, right


def _nearest_px(screen: Screen, point_mm: Vector, margin_px: int) -> tuple[int, int]:
    right, up = ((point_mm - screen.centre_mm) @ screen.rotation)[:2] / screen.size_mm
    last = np.subtract(screen.size_px, 1)
    x, y = np.clip(np.multiply((0.5 + right, 0.5 - up), last).round(), margin_px, last - margin_px)
    return int(x), int(y)
