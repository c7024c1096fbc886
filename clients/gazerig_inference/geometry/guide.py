"""Which captures are still needed, which frames are worth keeping, and what to tell the operator."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gazerig_inference.geometry.poses import Optics, moved, pose, reflect, sheet_to_camera
from gazerig_inference.geometry.sheets import BOARD, MIRROR, cards
from gazerig_inference.geometry.solve import drawn_position
from gazerig_inference.geometry.views import View, led_name
from gazerig_protocol.rig import Matrix, Rig, Vector

#: Where the board's face points, in a camera's x and y, and how to ask someone behind it for that.
TILTS = {
    "straight at it": (0, 0),
    "30 degrees to the left of it": (1, 0),
    "30 degrees to the right of it": (-1, 0),
    "30 degrees above it": (0, -1),
    "30 degrees below it": (0, 1),
}
_TILTED = math.sin(math.radians(18))
_PER_TILT, _PER_LINK, _PER_POINT = 2, 3, 3
_NEW_BOARD_MM, _NEW_MIRROR_MM = 25.0, 50.0  # From every earlier place.
_AIMED_DEG = 2.0
_GLARE_MM = 120.0


@dataclass(frozen=True)
class Need:
    """The board at a tilt to a camera, the board between two cameras, or a point in the mirror."""

    text: str
    cameras: tuple[str, ...] = ()
    tilt: str | None = None
    point: str | None = None
    leds: tuple[int, ...] = ()  #: To light meanwhile.
    lamp: bool = False  #: The cards need one, but beside an LED a lit card would shift its glare.


class Guide:
    """It knows only the drawing, so its directions are good to a few degrees."""

    def __init__(self, drawn: Rig) -> None:
        self._rig = drawn
        self._optics = {camera.name: Optics.of(camera) for camera in drawn.cameras}
        self._poses = {camera.name: pose(camera.rotation, camera.position_mm) for camera in drawn.cameras}
        self._leds = {led_name(led.channel): led for led in drawn.leds}
        self._points_mm = {name: np.array(led.position_mm) for name, led in self._leds.items()}
        self._points_mm |= {card.name: drawn_position(card) for card in cards(drawn)}
        self._boards: dict[tuple[str, str], list[Vector]] = defaultdict(list)
        self._mirrors: dict[str, list[Vector]] = defaultdict(list)
        self._links: Counter[tuple[str, str]] = Counter()
        self._total = self._remaining()

    @property
    def progress(self) -> float:
        return 1 - self._remaining() / self._total

    def offer(self, views: Sequence[View]) -> bool:
        """Whether a capture adds something that was needed. If so, it is counted."""
        before, boards = self._remaining(), [view for view in views if view.sheet is BOARD]
        fresh = False
        for view in views:
            fresh |= self._count_board(view) if view.sheet is BOARD else self._count_mirror(view)
        if fresh:
            self._links.update((one.camera, other.camera) for one in boards for other in boards)
        return self._remaining() < before or (fresh and len(boards) > 1 and bool(self._apart()))

    def need(self) -> Need | None:
        """The next thing to capture; None when all is done."""
        lit = tuple(led.channel for led in self._rig.leds)
        for camera in self._optics:
            for tilt in TILTS:
                if count := len(self._boards[camera, tilt]):
                    text = f"Good. Now move it 5 cm, still facing {tilt} (camera {camera})."
                else:
                    text = f"Hold the board where the eyes would be. Find camera {camera}, and face {tilt}."
                if count < _PER_TILT:
                    return Need(text, (camera,), tilt, leds=lit)
        if pair := self._apart():
            text = f"Face the board midway between cameras {pair[0]} and {pair[1]}, and move it about slowly."
            return Need(text, pair, leds=lit)
        for name in self._points_mm:
            if (count := len(self._mirrors[name])) < _PER_POINT:
                lamp = name not in self._leds
                text = f"Lamp {'on' if lamp else 'off'}. Hold the mirror so that a camera sees {name}."
                text = (
                    f"Good. Slide the mirror 6 cm further, and show {name} again ({count + 1})."
                    if count
                    else text
                )
                return Need(text, point=name, leds=self._light_for(name), lamp=lamp)
        return None

    def steer(self, need: Need, views: Sequence[View]) -> str:
        """How to turn the mirror, in the words of someone who stands behind it."""
        if need.point is None:
            return "" if {view.camera for view in views} >= set(need.cameras) else "The board is not in view."
        turns = [self._turn_deg(view, self._points_mm[need.point]) for view in views if view.sheet is MIRROR]
        if not turns:
            return "No camera sees enough of the mirror's frame. Try holding it further back."
        left_deg, up_deg = min(turns, key=lambda turn: math.hypot(*turn))
        words = [
            f"{abs(angle):.0f} degrees {sides[angle < 0]}"
            for angle, sides in ((left_deg, ("left", "right")), (up_deg, ("up", "down")))
            if abs(angle) > _AIMED_DEG
        ]
        return f"Turn it {' and '.join(words)}." if words else "Nearly: sweep it slowly."

    def _count_board(self, view: View) -> bool:
        sheet = sheet_to_camera(view, self._optics[view.camera])
        middle_mm = moved(sheet, np.append(BOARD.size_mm, 0) / 2)
        facing = -sheet[:2, 2]
        tilt = max(TILTS, key=lambda name: facing @ TILTS[name] if any(TILTS[name]) else _TILTED)
        return _add_if_new(self._boards[view.camera, tilt], middle_mm, _NEW_BOARD_MM)

    def _count_mirror(self, view: View) -> bool:
        mirror, fresh = self._sheet_to_rig(view), False
        for name, pixel in view.reflections_px.items():
            ray = reflect(pixel, self._optics[view.camera], self._poses[view.camera], mirror)
            # Only a move across the ray helps to tell how far along it the point lies.
            offset_mm = ray.start_mm - self._rig.subject_mm
            across_mm = offset_mm - (offset_mm @ ray.direction) * ray.direction
            fresh |= _add_if_new(self._mirrors[name], across_mm, _NEW_MIRROR_MM)
        return fresh

    def _remaining(self) -> int:
        boards = (_PER_TILT - len(self._boards[camera, tilt]) for camera in self._optics for tilt in TILTS)
        points = (_PER_POINT - len(self._mirrors[name]) for name in self._points_mm)
        return sum(max(count, 0) for count in (*boards, *points)) + len(self._optics) - len(self._tied())

    def _tied(self) -> list[str]:
        tied = [self._rig.cameras[0].name]
        for one in tied:  # It grows as it is read.
            tied += [
                other for other in self._optics if other not in tied and self._links[one, other] >= _PER_LINK
            ]
        return tied

    def _apart(self) -> tuple[str, str] | None:
        """The closest two cameras of which only one is tied to the first."""
        tied = self._tied()
        pairs = [(one, other) for one in tied for other in self._optics if other not in tied]
        return min(pairs, key=lambda pair: math.dist(*(self._poses[c][:3, 3] for c in pair)), default=None)

    def _light_for(self, point: str) -> tuple[int, ...]:
        """An LED alone; for a card, all but those whose glare would drown it."""
        if point in self._leds:
            return (self._leds[point].channel,)
        at_mm = self._points_mm[point]
        return tuple(led.channel for led in self._rig.leds if math.dist(led.position_mm, at_mm) > _GLARE_MM)

    def _sheet_to_rig(self, view: View) -> Matrix:
        return self._poses[view.camera] @ sheet_to_camera(view, self._optics[view.camera])

    def _turn_deg(self, view: View, point_mm: Vector) -> tuple[float, float]:
        mirror = self._sheet_to_rig(view)
        towards = np.array([self._poses[view.camera][:3, 3], point_mm]) - moved(
            mirror, np.append(MIRROR.size_mm, 0) / 2
        )
        wanted = (towards / np.linalg.norm(towards, axis=1, keepdims=True)).sum(0)
        (left, up), (now_left, now_up) = (
            (math.degrees(math.atan2(-x, -z)), math.degrees(math.atan2(y, math.hypot(x, z))))
            for x, y, z in (wanted, -mirror[:3, 2])
        )
        return left - now_left, up - now_up


def _add_if_new(places_mm: list[Vector], place_mm: Vector, least_mm: float) -> bool:
    if new := all(math.dist(place_mm, old) >= least_mm for old in places_mm):
        places_mm.append(place_mm)
    return new
