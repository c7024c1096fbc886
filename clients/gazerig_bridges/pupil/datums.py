"""Our samples and events as Pupil's maps. It does no I/O.

Pupil's scene camera is played by one at the seat that faces the screens (x right, y down, z ahead), and its
picture by one screen. Pupil's eye cameras are played by one at the rig's origin that faces the subject.
"""

import math
from collections import deque
from collections.abc import Mapping
from typing import Any

import numpy as np

from gazerig_protocol.messages.base import Vec3
from gazerig_protocol.messages.gaze import EyeEvent, EyeGaze, Gaze
from gazerig_protocol.rig import Rig, Screen

Datum = dict[str, Any]

RIGHT, LEFT = 0, 1
#: Pupil's clients drop what is below this, and a valid sample of ours has passed checks of its own.
USABLE_CONFIDENCE = 0.6
_EYE_RADIUS_MM = 10.39  # From the centre of Pupil's model eye to its pupil.
_FARTHEST_MM = 10_000.0
_NOWHERE = (0.0, 0.0, 0.0)
_REMEMBERED_SAMPLES = 900


class Translator:
    def __init__(self, rig: Rig, screen: Screen) -> None:
        self.rig, self.screen = rig, screen
        self._axes = {one.name: one.rotation for one in rig.screens}
        # An eye's picture always comes from the same camera while that sees it, or pixels would jump.
        nearest = sorted(rig.cameras, key=lambda camera: math.dist(camera.position_mm, screen.centre_mm))
        self._cameras = {camera.name: camera.size_px for camera in nearest}
        self._recent: deque[Gaze] = deque(maxlen=_REMEMBERED_SAMPLES)
        self._fixations = 0

    def sample(self, gaze: Gaze, shift_s: float, surfaces: Mapping[str, Screen]) -> list[Datum]:
        """Both pupils, the gaze and each surface, in the order that PsychoPy needs."""
        self._recent.append(gaze)
        timestamp = gaze.t_ns / 1e9 + shift_s
        eyes = {RIGHT: gaze.right, LEFT: gaze.left}
        pupils = {number: self._pupil(number, eye, timestamp) for number, eye in eyes.items()}
        used = [number for number, eye in eyes.items() if eye.reason is None] if gaze.valid else []
        used = used or list(eyes)
        norm_pos, point_mm = self._place(gaze, self.screen)
        datum: Datum = {
            "topic": f"gaze.3d.{''.join(map(str, used))}.",
            "timestamp": timestamp,
            "confidence": _confidence(gaze),
            "norm_pos": norm_pos,
            "gaze_point_3d": self._scene_point(point_mm),
            "base_data": [pupils[number] for number in used],
        }
        centres = {str(number): self._scene_point(eyes[number].origin_mm) for number in used}
        normals = {str(number): _in_scene(eyes[number].direction or _NOWHERE) for number in used}
        if len(used) == 2:
            datum |= {"eye_centers_3d": centres, "gaze_normals_3d": normals}
        else:
            datum |= {"eye_center_3d": centres[str(used[0])], "gaze_normal_3d": normals[str(used[0])]}
        return [*pupils.values(), datum, *(self._surface(gaze, datum, *one) for one in surfaces.items())]

    def event(self, event: EyeEvent, shift_s: float) -> Datum | None:
        """Pupil has blinks and fixations. A fixation is sent as it begins and ends, under one `id`."""
        if event.kind == "blink":
            edge, t_ns = ("onset", event.t_ns) if event.end_ns is None else ("offset", event.end_ns)
            timestamp = t_ns / 1e9 + shift_s
            return {
                "topic": "blinks",
                "type": edge,
                "timestamp": timestamp,
                "confidence": 1.0,
                "base_data": [],
            }
        if event.kind != "fixation" or not self._recent:
            return None
        end_ns = self._recent[-1].t_ns if event.end_ns is None else event.end_ns
        samples = [gaze for gaze in self._recent if gaze.valid and event.t_ns <= gaze.t_ns <= end_ns]
        number, self._fixations = self._fixations, self._fixations + (event.end_ns is not None)
        if not samples:
            return None
        directions = np.array([gaze.direction for gaze in samples])
        places = [self._place(gaze, self.screen)[0] for gaze in samples]
        return {
            "topic": "fixations",
            "id": number,
            "method": "3d gaze",
            "timestamp": event.t_ns / 1e9 + shift_s,
            "duration": (end_ns - event.t_ns) / 1e6,
            "norm_pos": np.mean(places, axis=0).tolist(),
            "dispersion": math.degrees(math.acos(min(1.0, (directions @ directions.T).min()))),
            "confidence": sum(map(_confidence, samples)) / len(samples),
            "base_data": [],
        }

    def _pupil(self, number: int, eye: EyeGaze, timestamp: float) -> Datum:
        seen = {view.camera: view.pupil_px for view in eye.views if view.pupil_px}
        camera = next((name for name in self._cameras if name in seen), None)
        x_px, y_px, *radii_px, angle_deg = seen[camera] if camera else (0.0,) * 5
        centre_mm, normal = (_in_eye_camera(vector or _NOWHERE) for vector in (eye.origin_mm, eye.direction))
        diameter_mm = eye.pupil_mm or 0.0
        return {
            "topic": f"pupil.{number}.3d",
            "id": number,
            "method": "3d gazerig",
            "timestamp": timestamp,
            "confidence": _confidence(eye),
            "model_confidence": 1.0,
            "norm_pos": _normalised(x_px, y_px, self._cameras[camera]) if camera else (0.0, 0.0),
            "diameter": 2 * max(radii_px),
            "diameter_3d": diameter_mm,
            "ellipse": {
                "center": (x_px, y_px),
                "axes": [2 * radius for radius in radii_px],
                "angle": angle_deg,
            },
            "sphere": {"center": centre_mm, "radius": _EYE_RADIUS_MM},
            "circle_3d": {
                "center": [mm + _EYE_RADIUS_MM * along for mm, along in zip(centre_mm, normal, strict=True)],
                "normal": normal,
                "radius": diameter_mm / 2,
            },
            "phi": math.atan2(normal[2], normal[0]) if eye.direction else 0.0,
            "theta": math.acos(max(-1.0, min(1.0, normal[1]))) if eye.direction else 0.0,
        }

    def _surface(self, gaze: Gaze, datum: Datum, name: str, screen: Screen) -> Datum:
        norm_pos, point_mm = self._place(gaze, screen)
        mapped = {
            "topic": f"{datum['topic']}_on_surface",
            "timestamp": datum["timestamp"],
            "confidence": datum["confidence"],
            "norm_pos": norm_pos,
            "on_surf": point_mm is not None and all(0 <= share <= 1 for share in norm_pos),
            "base_data": (datum["topic"], datum["timestamp"]),
        }
        return {
            "topic": f"surfaces.{name}",
            "name": name,
            "timestamp": datum["timestamp"],
            "gaze_on_surfaces": [mapped],
            "fixations_on_surfaces": [],
        }

    def _place(self, gaze: Gaze, screen: Screen) -> tuple[tuple[float, float], Vec3 | None]:
        """Where gaze meets a screen's plane: as shares of the screen from its bottom left, and in the rig."""
        if not (gaze.valid and gaze.origin_mm and gaze.direction):
            return (0.0, 0.0), None
        axes, origin_mm, direction = (
            self._axes[screen.name],
            np.array(gaze.origin_mm),
            np.array(gaze.direction),
        )
        start_mm, step = (origin_mm - screen.centre_mm) @ axes, direction @ axes
        meets = step[2] < 0 < start_mm[2]
        reach_mm = min(-start_mm[2] / step[2], _FARTHEST_MM) if meets else _FARTHEST_MM
        x, y = (0.5 + (start_mm + reach_mm * step)[:2] / screen.size_mm).tolist()
        if gaze.point and gaze.point.screen == screen.name:  # A calibration may have moved the screen.
            x, y = _normalised(gaze.point.x_px, gaze.point.y_px, screen.size_px)
        elif gaze.point or not meets:  # Not on this one, whatever lies in line with it.
            x = x if not (0 <= x <= 1 and 0 <= y <= 1) else 0.5 + math.copysign(0.501, x - 0.5)
        return (x, y), tuple((origin_mm + reach_mm * direction).tolist())

    def _scene_point(self, point_mm: Vec3 | None) -> Vec3:
        (x, y, z), (seat_x, seat_y, seat_z) = point_mm or self.rig.subject_mm, self.rig.subject_mm
        return _in_scene((x - seat_x, y - seat_y, z - seat_z))


def _confidence(sample: Gaze | EyeGaze) -> float:
    return 0.0 if sample.reason else USABLE_CONFIDENCE + (1 - USABLE_CONFIDENCE) * sample.confidence


def _normalised(x_px: float, y_px: float, size_px: tuple[int, int]) -> tuple[float, float]:
    return (x_px + 0.5) / size_px[0], 1 - (y_px + 0.5) / size_px[1]


def _in_scene(vector: Vec3) -> Vec3:
    return vector[0], -vector[1], -vector[2]


def _in_eye_camera(vector: Vec3) -> Vec3:
    return -vector[0], -vector[1], vector[2]
