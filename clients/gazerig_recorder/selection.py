"""Which pictures each `--frames` mode keeps. Pure: messages and the time go in, and choices come out."""

import math
from collections import deque
from typing import NamedTuple

import numpy as np

from gazerig_dataset.pictures import Box
from gazerig_protocol.messages.acquisition import Bundle, Frame, Marker
from gazerig_protocol.messages.base import Message, Vec3
from gazerig_protocol.messages.gaze import EyeGaze, Gaze
from gazerig_protocol.messages.recording import FrameMode
from gazerig_protocol.rig import Camera, Rig

FULL_FRAME_EVERY_NS = 1_000_000_000
EYE_MARGIN_MM = 8  # So that a later tracker may place the eye otherwise than this one did.
EYE_SIZE_MM = (36, 26)
OTHER_EYE_MM = 75
_PLACE_LIFE_NS = 500_000_000  # A blink.
_GAZE_WAIT_NS = 400_000_000
_CAPTURE_MEMORY_NS = 60_000_000_000  # The longest ring, so that a mark which came too late is counted.


class Keep(NamedTuple):
    bundle: Bundle
    camera: str
    boxes: tuple[Box, ...] | None = None  #: None for the whole frame.


def _whole(bundle: Bundle) -> list[Keep]:
    return [Keep(bundle, camera) for camera in bundle.frames]


class Selection:
    """Keeps nothing."""

    def offer(self, message: Message) -> list[Keep]:
        return []

    def overdue(self, now_ns: float) -> list[Keep]:
        """The choices that can wait no longer. Pass infinity when the recording ends."""
        return []


class Everything(Selection):
    def offer(self, message: Message) -> list[Keep]:
        return _whole(message) if isinstance(message, Bundle) else []


class Captures(Selection):
    """The bundle nearest to each marker that asks for a capture."""

    def __init__(self) -> None:
        self._recent: deque[Bundle] = deque()
        self._wanted_ns: list[int] = []
        self._kept: deque[tuple[str, int]] = deque(maxlen=1000)

    def offer(self, message: Message) -> list[Keep]:
        if isinstance(message, Bundle):
            self._recent.append(message)
            while message.t_ns - self._recent[0].t_ns > _CAPTURE_MEMORY_NS:
                self._recent.popleft()
        elif isinstance(message, Marker) and message.capture:
            self._wanted_ns.append(message.t_ns)
        return self._choose(self._recent[-1].t_ns) if self._wanted_ns and self._recent else []

    def overdue(self, now_ns: float) -> list[Keep]:
        return self._choose(now_ns) if self._recent and now_ns == math.inf else []

    def _choose(self, until_ns: float) -> list[Keep]:
        due = [t_ns for t_ns in self._wanted_ns if t_ns <= until_ns]
        self._wanted_ns = [t_ns for t_ns in self._wanted_ns if t_ns > until_ns]
        keeps = []
        for t_ns in due:
            _, place = min((abs(bundle.t_ns - t_ns), place) for place, bundle in enumerate(self._recent))
            nearest = self._recent[place]
            if (nearest.run, nearest.pulse) not in self._kept:
                self._kept.append((nearest.run, nearest.pulse))
                keeps += _whole(nearest)
        return keeps


class Eyes(Selection):
    """The regions where inference saw eyes; the whole frame once a second, and while it sees none."""

    def __init__(self, rig: Rig) -> None:
        self._wait_ns = min(_GAZE_WAIT_NS, rig.acquisition.ring_s * 1e9 / 3)
        self._lenses = {camera.name: _Lens(camera, rig.subject_mm) for camera in rig.cameras}
        self._measured = rig.geometry == "measured"
        self._places: dict[str, tuple[int, Vec3]] = {}  # By eye: when and where it last was.
        self._waiting: deque[Bundle] = deque()
        # Gaze comes over another socket, and may overtake its bundle.
        self._gaze: deque[Gaze] = deque(maxlen=1000)
        self._full_ns: dict[str, int] = {}

    def offer(self, message: Message) -> list[Keep]:
        if isinstance(message, Bundle):
            self._waiting.append(message)
        elif isinstance(message, Gaze):
            self._gaze.append(message)
        keeps = []
        while self._waiting and self._gaze:
            bundle, gaze = self._waiting[0], self._gaze[0]
            if (gaze.bundle_run, gaze.pulse) == (bundle.run, bundle.pulse):
                keeps += self._choose(self._waiting.popleft(), self._gaze.popleft())
            elif gaze.t_ns > bundle.t_ns:
                keeps += self._choose(self._waiting.popleft(), None)
            else:
                self._gaze.popleft()
        return keeps

    def overdue(self, now_ns: float) -> list[Keep]:
        keeps = []
        while self._waiting and now_ns - self._waiting[0].sent_ns > self._wait_ns:
            keeps += self._choose(self._waiting.popleft(), None)
        return keeps

    def _choose(self, bundle: Bundle, gaze: Gaze | None) -> list[Keep]:
        eyes = {"left": gaze.left, "right": gaze.right} if gaze else {}
        if not any(eye.views for eye in eyes.values()):
            eyes = {}
        for side, eye in eyes.items():
            if eye.origin_mm and self._measured:
                self._places[side] = bundle.t_ns, eye.origin_mm
        keeps = []
        for name, frame in bundle.frames.items():
            lens = self._lenses.get(name)
            boxes = self._boxes(name, lens, frame, eyes, bundle.t_ns) if lens else ()
            if not boxes or bundle.t_ns - self._full_ns.get(name, -math.inf) >= FULL_FRAME_EVERY_NS:
                self._full_ns[name], boxes = bundle.t_ns, ()
            keeps.append(Keep(bundle, name, boxes or None))
        return keeps

    def _boxes(
        self, name: str, lens: "_Lens", frame: Frame, eyes: dict[str, EyeGaze], t_ns: int
    ) -> tuple[Box, ...]:
        boxes = []
        for side, eye in eyes.items():
            if seen := [view.box_px for view in eye.views if view.camera == name]:
                boxes += seen
            # The tracker does not look through cameras that are far off the gaze, but it knows the place.
            elif side in self._places and t_ns - self._places[side][0] < _PLACE_LIFE_NS:
                boxes.append(lens.box_around(self._places[side][1]))
        # An eye that is lost is still beside the other.
        across_mm = EYE_MARGIN_MM + (OTHER_EYE_MM if len(boxes) == 1 else 0)
        margins = round(across_mm * lens.px_per_mm), round(EYE_MARGIN_MM * lens.px_per_mm)
        return tuple(filter(None, (_grown(box, frame, *margins) for box in boxes)))


class _Lens:
    """A pinhole is enough here: the margin covers distortion."""

    def __init__(self, camera: Camera, subject_mm: Vec3) -> None:
        self._projection = camera.intrinsics @ camera.rotation.T
        self._position_mm = np.array(camera.position_mm)
        self.px_per_mm = float(camera.intrinsics[0, 0]) / max(1, math.dist(camera.position_mm, subject_mm))

    def box_around(self, eye_mm: Vec3) -> Box:
        x, y, depth = (self._projection @ (eye_mm - self._position_mm)).tolist()
        width, height = (round(mm * self.px_per_mm) for mm in EYE_SIZE_MM)
        return round(x / max(depth, 1) - width / 2), round(y / max(depth, 1) - height / 2), width, height


def _grown(box: Box, frame: Frame, across_px: int, down_px: int) -> Box | None:
    x, y, width, height = box
    left, right = max(0, x - across_px), min(frame.width, x + width + across_px)
    top, bottom = max(0, y - down_px), min(frame.height, y + height + down_px)
    return (left, top, right - left, bottom - top) if left < right and top < bottom else None


def selection_for(mode: FrameMode, rig: Rig) -> Selection:
    return {"full": Everything(), "eyes": Eyes(rig), "captures": Captures(), "none": Selection()}[mode]
