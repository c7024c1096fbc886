"""What one picture shows of the board or the mirror, and what the mirror shows in it."""

import math
from dataclasses import dataclass, field

import cv2
import numpy as np

from gazerig_inference.geometry import sheets
from gazerig_inference.geometry.sheets import BOARD, MIRROR, Card, Sheet
from gazerig_protocol.rig import Matrix, Rig, Vector
from gazerig_protocol.ring import Image

_LEAST_CORNERS = {BOARD: 12, MIRROR: 24}  # Less than most of its frame tells the mirror's tilt poorly.
_LEAST_SPREAD_MM = 20.0  # Across their main direction: corners along one line fix no plane.
_WINDOW_MARGIN_MM = 3.0  # The frame's edge dims what is reflected close to it.
_SATURATED = 250
_SUBPIXEL = (cv2.TERM_CRITERIA_EPS | cv2.TERM_CRITERIA_COUNT, 30, 0.005)


@dataclass(frozen=True)
class View:
    camera: str
    sheet: Sheet
    corners_mm: Matrix
    corners_px: Matrix
    reflections_px: dict[str, Vector] = field(default_factory=dict)  #: By the name of the card or LED.


def led_name(channel: int) -> str:
    return f"LED {channel}"


def find_view(rig: Rig, camera: str, frame: Image, leds: tuple[int, ...]) -> View | None:
    """An LED is known by being the only one lit."""
    outlines, codes = _find_markers(frame, sheets.SHEET_CODES, 2 if max(frame.shape) > 1400 else 1)
    if not codes:
        return None
    sheet = MIRROR if np.median(codes) >= MIRROR.first_code else BOARD
    corners, numbers, _, _ = cv2.aruco.CharucoDetector(sheet.pattern).detectBoard(
        frame, markerCorners=outlines, markerIds=np.array(codes, np.int32).reshape(-1, 1)
    )
    if numbers is None or len(numbers) < _LEAST_CORNERS[sheet]:
        return None
    corners_mm = np.array(sheet.pattern.getChessboardCorners(), np.float64)[numbers.ravel().astype(int)]
    if np.linalg.eigvalsh(np.cov(corners_mm[:, :2].T))[0] < _LEAST_SPREAD_MM**2:
        return None
    # Refine in a window that stays clear of the markers, however far the sheet is turned.
    marker_px = min(math.dist(outline[0, i], outline[0, i - 1]) for outline in outlines for i in range(4))
    reach = max(int(0.4 * marker_px * (sheet.square_mm / sheet.marker_mm - 1)), 3)
    smooth = cv2.GaussianBlur(frame, (0, 0), max(reach / 8, 0.8))
    corners_px = cv2.cornerSubPix(smooth, corners, (reach, reach), (-1, -1), _SUBPIXEL)
    view = View(camera, sheet, corners_mm, corners_px.reshape(-1, 2).astype(np.float64))
    if sheet is MIRROR:
        _find_reflections(rig, view, frame, leds)
    return view


def _find_markers(
    picture: Image, codes: cv2.aruco.Dictionary, reduction: int
) -> tuple[list[Matrix], list[int]]:
    """Reducing the picture takes out its noise and defocus; the outlines are in its own pixels again."""
    small = cv2.resize(picture, None, fx=1 / reduction, fy=1 / reduction, interpolation=cv2.INTER_AREA)
    small = cv2.GaussianBlur(small, (3, 3), 0.7)
    small = cv2.convertScaleAbs(small, alpha=160 / max(float(np.percentile(small[::4, ::4], 99.6)), 10))
    options = cv2.aruco.DetectorParameters()
    options.adaptiveThreshWinSizeMin, options.adaptiveThreshWinSizeMax = 15, 35
    options.adaptiveThreshWinSizeStep, options.adaptiveThreshConstant = 20, 10
    options.minMarkerDistanceRate = 0.03  # Or a marker is merged with the square or card around it.
    outlines, found, _ = cv2.aruco.ArucoDetector(codes, options).detectMarkers(small)
    return [(o + 0.5) * reduction - 0.5 for o in outlines], [] if found is None else list(
        map(int, found.flat)
    )


def _find_reflections(rig: Rig, view: View, frame: Image, leds: tuple[int, ...]) -> None:
    left, top, right, bottom = np.add(sheets.WINDOW_MM, _WINDOW_MARGIN_MM * np.array([1, 1, -1, -1]))
    to_picture, _ = cv2.findHomography(view.corners_mm[:, :2], view.corners_px)
    window_mm = np.array([[[left, top], [right, top], [right, bottom], [left, bottom]]])
    window = np.zeros_like(frame)
    cv2.fillConvexPoly(window, cv2.perspectiveTransform(window_mm, to_picture).round().astype(np.int32), (1,))
    window[[0, -1]] = window[:, [0, -1]] = 0
    if len(leds) == 1 and (spot := _find_led(frame, window)) is not None:
        view.reflections_px[led_name(leds[0])] = spot
    known: dict[int, Card] = {card.code: card for card in sheets.cards(rig)}
    flipped = np.ascontiguousarray((frame * window)[:, ::-1])
    for outline, code in zip(*_find_markers(flipped, sheets.CARD_CODES, 3), strict=True):
        outline = (outline[0] * (-1, 1) + (frame.shape[1] - 1, 0)).astype(np.float32)
        if code in known and (middle := _card_middle(frame, window, outline)) is not None:
            view.reflections_px[known[code].name] = middle


def _find_led(frame: Image, window: Image) -> Vector | None:
    """An LED's light is thousands of times what saturates a pixel: it shows as one round, white disc."""
    white = ((frame >= _SATURATED) & (window > 0)).astype(np.uint8)
    spikeless = cv2.morphologyEx(white, cv2.MORPH_OPEN, cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (7, 7)))
    outlines, _ = cv2.findContours(spikeless, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
    discs = [outline for outline in outlines if cv2.contourArea(outline) > 20]
    if len(discs) != 1:
        return None
    (x, y), radius = cv2.minEnclosingCircle(discs[0])
    moments = cv2.moments(discs[0])
    around = np.array([x, y]) + (radius + 3) * np.array([[1, 0], [-1, 0], [0, 1], [0, -1]])
    if moments["m00"] < 0.75 * math.pi * radius**2 or not _is_inside(window, around):
        return None
    return np.array([moments["m10"] / moments["m00"], moments["m01"] / moments["m00"]])


def _card_middle(frame: Image, window: Image, outline: Matrix) -> Vector | None:
    """Midway between opposite edges of the marker, which defocus moves equally and oppositely."""
    side, reach = 198, 15  # Of the marker once flattened, and either way from its edges: under half a cell.
    square = np.array([[0, 0], [1, 0], [1, 1], [0, 1]], np.float32)
    to_picture = cv2.getPerspectiveTransform(square * side + reach, outline)
    size = side + 2 * reach + 1
    if not _is_inside(window, cv2.perspectiveTransform(square[None] * size, to_picture)[0]):
        return None
    flat = cv2.warpPerspective(frame, to_picture, (size, size), flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP)
    middle = []
    for across in (flat, flat.T):
        profile = across[2 * reach : -2 * reach].mean(0)
        falls = [-np.diff(p[: 2 * reach + 1]) for p in (profile, profile[::-1])]
        near, far = (
            np.average(np.arange(2 * reach), weights=np.maximum(f - 0.2 * f.max(), 1e-9)) for f in falls
        )
        middle.append((size - 1 + near - far) / 2)
    return np.asarray(cv2.perspectiveTransform(np.array([[middle]]), to_picture)[0, 0], np.float64)


def _is_inside(window: Image, points_px: Matrix) -> bool:
    x, y = np.clip(points_px.round(), 0, np.subtract(window.shape[::-1], 1)).astype(int).T
    return bool(window[y, x].all())
