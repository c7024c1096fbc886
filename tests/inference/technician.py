"""A simulated technician at a simulated rig. To `gazerig.measuring` it looks like a connection."""

from types import SimpleNamespace

import numpy as np

from gazerig_inference.geometry import sheets
from gazerig_inference.geometry.guide import TILTS
from gazerig_inference.geometry.poses import pose
from gazerig_inference.geometry.solve import anchor, drawn_position, place_camera, place_screen
from gazerig_inference.geometry.views import led_name
from gazerig_sim.props import Print, Studio, facing, loosely_built

HAND_MM, HAND_DEG, FIELD_MM = (35, 30, 25), 1.0, 310


def true_rig(drawn, seed):
    """Built loosely, and described in the frame that measuring will choose, so that the two compare."""
    rig = loosely_built(drawn, seed)
    cameras = [pose(camera.rotation, camera.position_mm) for camera in rig.cameras]
    shift = anchor(drawn, cameras, [pose(screen.rotation, screen.centre_mm) for screen in rig.screens])
    parts = {
        "cameras": tuple(place_camera(c, shift @ pose(c.rotation, c.position_mm)) for c in rig.cameras),
        "screens": tuple(place_screen(s, shift @ pose(s.rotation, s.centre_mm)) for s in rig.screens),
        "leds": tuple(
            led.model_copy(update={"position_mm": tuple((shift @ (*led.position_mm, 1))[:3].tolist())})
            for led in rig.leds
        ),
    }
    return rig.model_copy(update=parts)


def errors(true, measured):
    """The worst of each kind of part."""

    def turn_deg(one, other):
        return np.degrees(np.arccos(min((np.trace(one.rotation.T @ other.rotation) - 1) / 2, 1)))

    cameras = list(zip(true.cameras, measured.cameras, strict=True))
    places_mm = {
        "led": np.array([[led.position_mm for led in rig.leds] for rig in (true, measured)]),
        "screen": np.array([[drawn_position(c) for c in sheets.cards(rig)] for rig in (true, measured)]),
    }
    worst = {
        "camera_mm": max(np.linalg.norm(np.subtract(a.position_mm, b.position_mm)) for a, b in cameras),
        "camera_deg": max(turn_deg(a, b) for a, b in cameras),
        "focal_percent": max(100 * abs(b.lens.focal_mm / a.lens.focal_mm - 1) for a, b in cameras),
    }
    for kind, (real, found) in places_mm.items():
        worst[f"{kind}_mm"] = np.linalg.norm(found - real, axis=1).max()
        seen = [
            unit(a - true.subject_mm) - unit(b - true.subject_mm) for a, b in zip(real, found, strict=True)
        ]
        worst[f"{kind}_deg_from_seat"] = np.degrees(np.linalg.norm(seen, axis=1).max())
    return {key: round(float(value), 3) for key, value in worst.items()}


def unit(vector):
    return vector / np.linalg.norm(vector)


class Technician:
    """Does what the guide asks, with unsteady hands. The printer was `print_scale` off."""

    def __init__(self, drawn, true, seed, print_scale=1.0, patience=300):
        self._drawn, self._true, self._patience = drawn, true, patience
        self._rng = np.random.default_rng([seed, 9])
        left, top, right, bottom = sheets.WINDOW_MM

        def printed(art, size_mm, window_mm=(0, 0), bow_mm=0.0):
            return Print(
                art, *(tuple(print_scale * mm for mm in size) for size in (size_mm, window_mm)), bow_mm
            )

        self.board = printed(sheets.BOARD.art(), sheets.BOARD.size_mm, bow_mm=0.03)
        self.mirror = printed(sheets.MIRROR.art(), sheets.MIRROR.size_mm, (right - left, bottom - top), 0.02)
        cards = [printed(card.art(), (card.size_mm,) * 2) for card in sheets.cards(true)]
        self.studio = Studio(true, cards, seed)
        self.points_mm = {led_name(led.channel): np.array(led.position_mm) for led in true.leds}
        self.points_mm |= {card.name: drawn_position(card) for card in sheets.cards(true)}
        self.patterns = (tuple(led.channel for led in true.leds),)
        self.need = None

    def tell(self, need, advice, progress):
        self.need = need

    def rig(self):
        return self._drawn

    def health(self):
        return SimpleNamespace(settings=SimpleNamespace(led_patterns=self.patterns))

    def set_leds(self, *patterns):
        self.patterns = patterns

    def bundles(self, newest):
        for _ in range(self._patience):
            middle_mm = self._true.subject_mm + self._rng.normal(0, HAND_MM)
            if self.need.point:  # Far enough back for the whole frame to show.
                camera = self._true.cameras[0]
                ahead_mm = np.subtract(camera.aim_mm, camera.position_mm)
                field_mm = np.linalg.norm(ahead_mm) * camera.size_px[0] / camera.intrinsics[0, 0]
                middle_mm += max(FIELD_MM / field_mm - 1, 0) * ahead_mm * (len(self._true.cameras) == 1)
            sheet, direction, names = self._hold(middle_mm)
            axes = facing(
                unit(direction) + self._rng.normal(0, np.radians(HAND_DEG), 3), self._rng.normal(0, 0.1)
            )
            frames = {
                n: self.studio.photograph(n, sheet, axes, middle_mm, self.patterns[0], self.need.lamp)
                for n in names
            }
            yield SimpleNamespace(frames=frames, leds=self.patterns[0])
        raise TimeoutError(f"gave up on: {self.need.text}")

    def _hold(self, middle_mm):
        """The sheet, where it faces, and the cameras worth rendering."""
        towards = {camera.name: unit(camera.position_mm - middle_mm) for camera in self._true.cameras}
        if self.need.point:
            onward = unit(self.points_mm[self.need.point] - middle_mm)
            name = max(towards, key=lambda name: towards[name] @ onward)
            return self.mirror, towards[name] + onward, [name]
        direction = unit(sum(towards[name] for name in self.need.cameras)) + self._rng.normal(0, 0.08, 3)
        if self.need.tilt:
            direction += (
                0.58 * self._true.camera(self.need.cameras[0]).rotation[:, :2] @ TILTS[self.need.tilt]
            )
        return self.board, direction, [name for name in towards if towards[name] @ unit(direction) > 0.45]
