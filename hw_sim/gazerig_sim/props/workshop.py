"""What hands do: build a rig from its drawing, and hold a sheet up."""

import itertools
import math

import numpy as np

from gazerig_protocol.rig import Camera, Matrix, Point, Rig, Screen, Vector

# Standard deviations, on each axis, of building with a tape measure and lenses from a catalogue.
_PLACE_MM, _AIM_MM, _TURN_DEG = 15.0, 8.0, 1.5
_TOUCHING_RAD = 0.002
_FOCAL_SHARE, _PRINCIPAL_PX = 0.015, 12.0
_DISTORTION, _DISTORTION_SD = (-0.12, 0.1, 0, 0, 0), (0.05, 0.1, 4e-4, 4e-4, 0)


def loosely_built(drawn: Rig, seed: int) -> Rig:
    """A rig that stands centimetres and degrees off its drawing."""
    rng = np.random.default_rng([seed, 7])

    def near(values: tuple[float, ...], sd: float | tuple[float, ...]) -> tuple[float, ...]:
        return tuple(rng.normal(values, sd).tolist())

    def camera(one: Camera) -> Camera:
        # A lens focused near lies farther from the sensor than its focal length.
        extension = 1 + one.lens.focal_mm / float(np.linalg.norm(np.subtract(one.aim_mm, one.position_mm)))
        lens = {
            "focal_mm": one.lens.focal_mm * rng.normal(extension, _FOCAL_SHARE),
            "principal_px": near(tuple(one.intrinsics[:2, 2] + one.offset_px), _PRINCIPAL_PX),
            "distortion": near(_DISTORTION, _DISTORTION_SD),
        }
        place = {"position_mm": near(one.position_mm, _PLACE_MM), "aim_mm": near(one.aim_mm, _AIM_MM)}
        roll_deg = rng.normal(one.roll_deg, _TURN_DEG)
        return one.model_copy(
            update={**place, "roll_deg": roll_deg, "lens": one.lens.model_copy(update=lens)}
        )

    def screen(one: Screen) -> Screen:
        turn = {key: rng.normal(getattr(one, key), _TURN_DEG) for key in ("yaw_deg", "pitch_deg", "roll_deg")}
        return one.model_copy(update={**turn, "centre_mm": near(one.centre_mm, _PLACE_MM)})

    leds = tuple(
        led.model_copy(update={"position_mm": near(led.position_mm, _PLACE_MM)}) for led in drawn.leds
    )
    cameras, screens = tuple(map(camera, drawn.cameras)), tuple(map(screen, drawn.screens))
    while _overlap(screens, drawn.subject_mm) > _overlap(drawn.screens, drawn.subject_mm):
        screens = tuple(map(screen, drawn.screens))
    return drawn.model_copy(update={"cameras": cameras, "screens": screens, "leds": leds})


def _overlap(screens: tuple[Screen, ...], seat_mm: Point) -> int:
    """How many screens reach sideways behind a neighbour, as seen from the seat: solid ones cannot."""
    spans = []
    for screen in screens:
        corners = [
            screen.point_mm(x, y) - seat_mm for x in (0, screen.size_px[0]) for y in (0, screen.size_px[1])
        ]
        spans.append(sorted(math.atan2(x, -z) for x, _, z in corners))
    return sum(left[-1] > right[0] + _TOUCHING_RAD for left, right in itertools.pairwise(sorted(spans)))


def facing(direction: Vector, roll_rad: float = 0.0) -> Matrix:
    """The axes of an upright sheet that faces a direction: its right, its down, and into the paper."""
    into = -direction / np.linalg.norm(direction)
    right = np.cross(into, (0.0, 1.0, 0.0))
    right /= np.linalg.norm(right)
    right = np.cos(roll_rad) * right + np.sin(roll_rad) * np.cross(into, right)
    return np.column_stack([right, np.cross(into, right), into])
