"""From views of the board and the mirror to a measured rig, or to the reasons why there is none."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import least_squares
from scipy.spatial.transform import Rotation

from gazerig_inference.geometry.adjust import FittedCamera, adjust
from gazerig_inference.geometry.poses import Ray, best_fit, from_numbers, moved, pose, reflect, to_numbers
from gazerig_inference.geometry.sheets import BOARD, Card, cards
from gazerig_inference.geometry.views import View, led_name
from gazerig_protocol.errors import GazerigError
from gazerig_protocol.rig import Camera, Matrix, Rig, Screen, Vector
from gazerig_protocol.rigfile import parse_rig

_RAY_SD_MM, _CARD_SD_MM = 0.25, 0.5  # Of a reflected ray at its far end, and of sticking a card on by hand.
_LEAST_BOARD_VIEWS = 6

# Beyond any of these, gaze would be visibly wrong, and the result is refused.
MOST_RMS_PX = 0.6
MOST_FOCAL_SD, MOST_PRINCIPAL_SD_PX = 0.002, 6.0
MOST_MISS_MM, MOST_DEPTH_SD_MM = 2.0, 12.0
MOST_TURN_DEG = 30.0
MOST_SCREEN_MISFIT = 3.0  # In standard deviations.


class Unmeasurable(GazerigError):
    """The captures do not give a geometry that can be trusted."""

    def __init__(self, faults: Sequence[str]) -> None:
        super().__init__("\n  ".join(["The rig cannot be measured from these captures:", *faults]))


@dataclass(frozen=True)
class FittedPoint:
    """An LED or a card, where its reflected rays meet."""

    position_mm: Vector
    information: Matrix  #: The inverse of its covariance.
    miss_mm: float  #: RMS distance of the rays from it.
    views: int

    @property
    def depth_sd_mm(self) -> float:
        return 1 / math.sqrt(max(np.linalg.eigvalsh(self.information)[0], 1e-12))


@dataclass(frozen=True)
class FittedScreen:
    to_rig: Matrix
    miss_mm: float  #: RMS distance of its cards from their places, across the line of sight.
    misfit: float
    size_ratio: float  #: How far apart its cards are, over what its size in the rig file says.


@dataclass(frozen=True)
class Measurement:
    rig: Rig
    cameras: dict[str, FittedCamera]
    points: dict[str, FittedPoint]
    screens: dict[str, FittedScreen]


def measure(
    drawn: Rig, captures: Sequence[Sequence[View]], board_mm: float = BOARD.size_mm[0]
) -> Measurement:
    """`board_mm` is the printed board's width by a ruler."""
    print_scale, captures = board_mm / BOARD.size_mm[0], [capture for capture in captures if capture]
    _refuse(_missing(drawn, [view for capture in captures for view in capture]))
    cameras, sheets = adjust(drawn.cameras, captures, print_scale)
    _refuse([fault for name, camera in cameras.items() for fault in _camera_faults(name, camera)])
    rays = defaultdict(list)
    for capture, sheet in zip(captures, sheets, strict=True):
        for view in capture:
            camera = cameras[view.camera]
            for name, pixel in view.reflections_px.items():
                rays[name].append(reflect(pixel, camera.optics, camera.to_rig, sheet))
    points = _pool({name: _meet(rays[name]) for name in point_names(drawn)})
    _refuse([fault for name, point in points.items() for fault in _point_faults(name, point)])
    screens = {
        screen.name: _fit_screen(
            [card for card in cards(drawn) if card.screen is screen], points, print_scale
        )
        for screen in drawn.screens
    }
    _refuse([fault for name, screen in screens.items() for fault in _screen_faults(name, screen)])
    to_drawing = anchor(drawn, [c.to_rig for c in cameras.values()], [s.to_rig for s in screens.values()])
    document = drawn.model_dump() | {
        "geometry": "measured",
        "cameras": [_measured_camera(one, cameras[one.name], to_drawing) for one in drawn.cameras],
        "leds": [
            {"channel": c, "position_mm": _rounded(moved(to_drawing, points[led_name(c)].position_mm))}
            for c in (led.channel for led in drawn.leds)
        ],
        "screens": [place_screen(one, to_drawing @ screens[one.name].to_rig) for one in drawn.screens],
    }
    rig = parse_rig(document)
    _refuse(_strays(drawn, rig))
    return Measurement(rig, cameras, points, screens)


def point_names(rig: Rig) -> list[str]:
    return [led_name(led.channel) for led in rig.leds] + [card.name for card in cards(rig)]


def anchor(drawn: Rig, camera_poses: Sequence[Matrix], screen_poses: Sequence[Matrix]) -> Matrix:
    """The motion that puts screens and cameras closest to the drawing, which is what says where up is."""
    by_name = {screen.name: one for screen, one in zip(drawn.screens, screen_poses, strict=True)}
    pairs = [
        (moved(by_name[card.screen.name], card.on_screen_mm()), drawn_position(card)) for card in cards(drawn)
    ]
    for camera, to_rig in zip(drawn.cameras, camera_poses, strict=True):
        placed = place_camera(camera, to_rig)
        pairs += zip(
            np.array([placed.position_mm, placed.aim_mm]),
            np.array([camera.position_mm, camera.aim_mm]),
            strict=True,
        )
    found_mm, drawn_mm = np.array(pairs).transpose(1, 0, 2)
    return best_fit(found_mm, drawn_mm)


def drawn_position(card: Card) -> Vector:
    return moved(pose(card.screen.rotation, card.screen.centre_mm), card.on_screen_mm())


def place_camera(camera: Camera, to_rig: Matrix) -> Camera:
    aim_mm = to_rig[:3, 3] + math.dist(camera.position_mm, camera.aim_mm) * to_rig[:3, 2]
    level = camera.model_copy(
        update={"position_mm": _rounded(to_rig[:3, 3]), "aim_mm": _rounded(aim_mm), "roll_deg": 0}
    )
    right, down, _ = to_rig[:3, 0] @ level.rotation
    return level.model_copy(update={"roll_deg": round(math.degrees(math.atan2(down, right)), 4)})


def place_screen(screen: Screen, to_rig: Matrix) -> Screen:
    yaw, pitch, roll = _rounded(Rotation.from_matrix(to_rig[:3, :3]).as_euler("YXZ", degrees=True))
    place = {"centre_mm": _rounded(to_rig[:3, 3]), "yaw_deg": yaw, "pitch_deg": pitch, "roll_deg": roll}
    return screen.model_copy(update=place)


def _measured_camera(drawn: Camera, fitted: FittedCamera, to_drawing: Matrix) -> Camera:
    matrix, distortion = fitted.optics
    lens = {
        "focal_mm": round(float(matrix[0, 0]) * drawn.sensor.pixel_um / 1000, 5),
        "principal_px": _rounded(matrix[:2, 2] + drawn.offset_px),
        "distortion": _rounded(distortion, 6),
    }
    return place_camera(
        drawn.model_copy(update={"lens": drawn.lens.model_copy(update=lens)}), to_drawing @ fitted.to_rig
    )


def _meet(rays: list[Ray]) -> FittedPoint:
    """The point closest to the rays. One that misses by far is left out, while three remain to check."""
    across = np.array([np.eye(3) - np.outer(ray.direction, ray.direction) for ray in rays])
    starts_mm = np.array([ray.start_mm for ray in rays])
    position_mm = np.linalg.lstsq(across.sum(0), np.einsum("nij,nj->i", across, starts_mm), rcond=None)[0]
    misses_mm = np.linalg.norm(np.einsum("nij,nj->ni", across, starts_mm - position_mm), axis=1)
    if misses_mm.max() > MOST_MISS_MM and len(rays) > 3:
        return _meet([ray for index, ray in enumerate(rays) if index != misses_mm.argmax()])
    return FittedPoint(
        position_mm, across.sum(0) / _RAY_SD_MM**2, math.sqrt(np.mean(misses_mm**2)), len(rays)
    )


def _pool(points: dict[str, FittedPoint]) -> dict[str, FittedPoint]:
    """Trust the rays no more than their misses, taken all together, allow."""
    squares = sum(min(point.miss_mm, MOST_MISS_MM) ** 2 * point.views for point in points.values())
    excess = max(squares / sum(2 * point.views - 3 for point in points.values()) / _RAY_SD_MM**2, 1.0)
    return {name: replace(point, information=point.information / excess) for name, point in points.items()}


def _fit_screen(own: list[Card], points: dict[str, FittedPoint], print_scale: float) -> FittedScreen:
    """A card's direction is known far better than its distance, which the screen's size then settles."""
    local_mm = np.array([card.on_screen_mm(print_scale) for card in own])
    found_mm = np.array([points[card.name].position_mm for card in own])
    spreads = [np.linalg.inv(points[card.name].information) + _CARD_SD_MM**2 * np.eye(3) for card in own]
    whiten = np.linalg.inv(np.linalg.cholesky(spreads))

    def misfits(numbers: Vector) -> Vector:
        return np.asarray(
            np.einsum("nij,nj->ni", whiten, moved(from_numbers(numbers), local_mm) - found_mm).ravel()
        )

    fit = least_squares(misfits, to_numbers(best_fit(local_mm, found_mm)), x_scale="jac")
    to_rig = from_numbers(fit.x)
    depths = np.linalg.eigh(spreads)[1][:, :, -1]
    misses_mm = np.linalg.norm(np.cross(moved(to_rig, local_mm) - found_mm, depths), axis=1)
    size_ratio = np.linalg.norm(found_mm - found_mm.mean(0)) / np.linalg.norm(local_mm - local_mm.mean(0))
    misfit = math.sqrt(2 * fit.cost / (len(fit.fun) - len(fit.x)))
    return FittedScreen(to_rig, math.sqrt(np.mean(misses_mm**2)), misfit, float(size_ratio))


def _missing(drawn: Rig, views: list[View]) -> list[str]:
    faults = []
    for camera in drawn.cameras:
        count = sum(view.camera == camera.name and view.sheet is BOARD for view in views)
        if count < _LEAST_BOARD_VIEWS:
            faults.append(
                f"camera {camera.name}: {count} views of the board; capture {_LEAST_BOARD_VIEWS} or more."
            )
    for name in point_names(drawn):
        if (count := sum(name in view.reflections_px for view in views)) < 2:
            faults.append(f"{name}: {count} views in the mirror; capture two or more.")
    return faults


def _camera_faults(name: str, camera: FittedCamera) -> list[str]:
    if not camera.rms_px <= MOST_RMS_PX:
        return [
            f"camera {name}: corners miss by {camera.rms_px:.2f} px. A sheet is not flat, or a camera or "
            "lens moved between captures. Mend that, and capture into a new folder."
        ]
    if camera.focal_sd_share > MOST_FOCAL_SD or camera.principal_sd_px > MOST_PRINCIPAL_SD_PX:
        return [f"camera {name}: its lens is not pinned down. Capture the board tilted further, each way."]
    return []


def _point_faults(name: str, point: FittedPoint) -> list[str]:
    if point.depth_sd_mm > MOST_DEPTH_SD_MM:
        return [f"{name}: its views are too close together. Capture it with the mirror 10 cm to one side."]
    if point.miss_mm > MOST_MISS_MM:
        return [f"{name}: its views disagree by {point.miss_mm:.1f} mm. It moved, or the mirror is not flat."]
    return []


def _screen_faults(name: str, screen: FittedScreen) -> list[str]:
    if screen.misfit <= MOST_SCREEN_MISFIT:
        return []
    return [
        f"screen {name}: its cards miss their corners by {screen.miss_mm:.1f} mm, and make it "
        f"{screen.size_ratio:.1%} of its size_mm. Check the cards, size_mm (the lit picture) and --board-mm."
    ]


def _strays(drawn: Rig, measured: Rig) -> list[str]:
    """Cards in the wrong corners, or on the wrong screens, fit perfectly: only the drawing shows it."""
    faults = []
    for before, after in zip(drawn.screens, measured.screens, strict=True):
        turn_deg = math.degrees(Rotation.from_matrix(before.rotation.T @ after.rotation).magnitude())
        shift_mm = math.dist(before.centre_mm, after.centre_mm)
        if turn_deg > MOST_TURN_DEG or shift_mm > max(before.size_mm) / 2:
            faults.append(
                f"screen {before.name}: {shift_mm:.0f} mm and {turn_deg:.0f} degrees from its drawing. "
                "Check that each card is in the corner that it names, and that the rig file is this rig's."
            )
    return faults


def _refuse(faults: list[str]) -> None:
    if faults:
        raise Unmeasurable(faults)


def _rounded(values: Vector, digits: int = 3) -> tuple[float, ...]:
    return tuple(np.round(values, digits).tolist())
