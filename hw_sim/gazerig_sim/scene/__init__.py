"""A person at a rig, and what the rig's cameras see of them."""

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from gazerig_protocol.messages.acuity import Drawn
from gazerig_protocol.messages.base import Quaternion, Vec3
from gazerig_protocol.messages.gaze import ScreenPoint
from gazerig_protocol.messages.stimulus import Stimulus
from gazerig_protocol.messages.truth import TrueEye, Truth
from gazerig_protocol.rig import Rig, Vector
from gazerig_protocol.ring import Image
from gazerig_sim.scene.behaviour import Behaviour
from gazerig_sim.scene.person import Person, draw_person
from gazerig_sim.scene.posture import NECK_MM, Moment, aim_eye, matrix, quaternion
from gazerig_sim.scene.survey import as_built

if TYPE_CHECKING:
    from gazerig_sim.scene.render import Renderer

__all__ = ["Moment", "Person", "Scene", "as_built", "draw_person"]


class Scene:
    """One seeded subject. `render` may run in a thread of its own; the other methods share another.

    Unless `true_rig` says how the rig really stands, it is as far off `rig` as measuring leaves it.
    """

    def __init__(
        self,
        rig: Rig,
        seed: int,
        *,
        glasses: bool | None = None,
        person: Person | None = None,
        true_rig: Rig | None = None,
        head_range_mm: float = 50.0,
    ) -> None:
        self.person = person or draw_person(seed, glasses)
        self.true_rig = true_rig or as_built(rig, seed)
        self._behaviour = Behaviour(self.true_rig, self.person, head_range_mm)
        self._screens = {screen.name: (screen, screen.rotation) for screen in self.true_rig.screens}
        self._origin_ns: int | None = None

    def show(self, stimulus: Stimulus) -> int | None:
        """The subject reacts from the stimulus's time on. Returns when they will press, if it asks them to.

        A target on no screen of this rig goes unseen.
        """
        target, target_mm = stimulus.target, None
        if target and target.screen in self._screens:
            target_mm = self._screens[target.screen][0].point_mm(target.x_px, target.y_px)
        t_s = self._seconds(stimulus.t_ns)
        self._behaviour.see(t_s, target_mm, stimulus.background, face=stimulus.phase == "zero")
        if target_mm is None or not stimulus.press:
            return None
        return stimulus.t_ns + round(1e9 * (self._behaviour.press_s(t_s) - t_s))

    def watch(self, drawn: Drawn) -> None:
        """An adult sees every picture that a screen can draw."""
        if picture := drawn.picture:
            x, y, width, height = picture.box_px
            target = ScreenPoint(picture.screen, x + width // 2, y + height // 2)
            self.show(
                Stimulus(
                    t_ns=drawn.t_ns,
                    phase="",
                    target=target,
                    background=drawn.backgrounds[picture.screen] / 255,
                )
            )

    def head_orientation(self, t_ns: int) -> Quaternion:
        return quaternion(*self._behaviour.head_angles(self._seconds(t_ns)))

    def at(self, t_ns: int) -> Moment:
        t_s, behaviour = self._seconds(t_ns), self._behaviour
        angles = behaviour.head_angles(t_s)
        turn = quaternion(*angles)
        rotation = matrix(turn)
        head_mm = behaviour.seat_mm(t_s) + NECK_MM - rotation @ NECK_MM
        regard_mm, closure = behaviour.regard_mm(t_s), behaviour.closure(t_s)
        in_head_mm = (regard_mm - head_mm) @ rotation
        left, right = (aim_eye(self.person, eye, in_head_mm, angles[2], closure) for eye in self.person.eyes)
        return Moment(
            t_ns=t_ns,
            head_mm=head_mm,
            head_quaternion=turn,
            head_rotation=rotation,
            regard_mm=regard_mm,
            eyes=(left, right),
            pupil_mm=behaviour.pupil_mm(t_s),
            closure=closure,
            fixating=not behaviour.shifting(t_s),
        )

    def truth(self, moment: Moment) -> Truth:
        origins_mm = [
            moment.head_mm + moment.head_rotation @ (pose.nodal_mm + eye.centre_mm)
            for eye, pose in zip(self.person.eyes, moment.eyes, strict=True)
        ]
        left, right = (
            TrueEye(_plain(origin_mm), _plain(_unit(moment.regard_mm - origin_mm)), moment.pupil_mm)
            for origin_mm in origins_mm
        )
        origin_mm = (origins_mm[0] + origins_mm[1]) / 2
        direction = _unit(moment.regard_mm - origin_mm)
        return Truth(
            t_ns=moment.t_ns,
            eyes_open=moment.closure < 0.05,
            fixating=moment.fixating,
            point=self._on_screen(origin_mm, direction),
            origin_mm=_plain(origin_mm),
            direction=_plain(direction),
            left=left,
            right=right,
            head_mm=_plain(moment.head_mm),
            head_quaternion=moment.head_quaternion,
        )

    def render(
        self,
        moment: Moment,
        camera_name: str,
        leds: tuple[int, ...],
        exposure_us: float,
        gain_db: float,
        out: Image,
    ) -> None:
        """Fill `out` with one camera's frame."""
        self._renderer.render(moment, camera_name, leds, exposure_us, gain_db, out)

    @cached_property
    def _renderer(self) -> "Renderer":
        from gazerig_sim.scene.render import Renderer

        return Renderer(self.true_rig, self.person)

    def _seconds(self, t_ns: int) -> float:
        if self._origin_ns is None:
            self._origin_ns = t_ns
        return (t_ns - self._origin_ns) / 1e9

    def _on_screen(self, origin_mm: Vector, direction: Vector) -> ScreenPoint | None:
        for screen, rotation in self._screens.values():
            start, along = (origin_mm - screen.centre_mm) @ rotation, direction @ rotation
            if along[2] < 0 < start[2]:
                right, up = ((start - along * start[2] / along[2])[:2] / screen.size_mm).tolist()
                if max(abs(right), abs(up)) <= 0.5:
                    width, height = screen.size_px
                    return ScreenPoint(screen.name, (0.5 + right) * width - 0.5, (0.5 - up) * height - 0.5)
        return None


def _unit(vector: Vector) -> Vector:
    return vector / float(np.linalg.norm(vector))


def _plain(vector: Vector) -> Vec3:
    x, y, z = vector.tolist()
    return x, y, z
