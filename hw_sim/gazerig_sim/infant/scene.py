"""An infant at a rig. The renderer knows one size of eyeball, so the whole room is enlarged to suit it."""

import math
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from msgspec.structs import replace

from gazerig_protocol.directions import heading
from gazerig_protocol.fields import bearing_of, viewing_distance_mm
from gazerig_protocol.messages.acuity import Drawn
from gazerig_protocol.messages.base import Vec3
from gazerig_protocol.messages.stimulus import Stimulus
from gazerig_protocol.messages.truth import Truth
from gazerig_protocol.rig import Rig
from gazerig_sim.infant.child import Infant, anatomy, size
from gazerig_sim.infant.mind import Mind
from gazerig_sim.infant.vision import Panels
from gazerig_sim.scene import Moment, Scene, as_built
from gazerig_sim.scene.behaviour import Behaviour
from gazerig_sim.scene.person import Person

if TYPE_CHECKING:
    from gazerig_sim.scene.render import Renderer

FIDGET_MM = 60.0  #: How far the head wanders each way, along each axis.
_BLINK_SHARE = 0.25  # Of an adult's blinks.


class InfantScene(Scene):
    """`Truth` is in real millimetres. A `Moment`, and `person`, are in those of the enlarged room."""

    def __init__(self, rig: Rig, infant: Infant, panels: Panels) -> None:
        true_rig, self._size = as_built(rig, infant.seed), size(infant)
        self._room = _enlarged(true_rig, 1 / self._size)
        super().__init__(rig, infant.seed, person=anatomy(infant), true_rig=self._room)
        self.true_rig, self.infant = true_rig, infant
        self._mind = Mind(infant, true_rig, panels)
        self._behaviour = _Following(self._room, self.person, FIDGET_MM / self._size, self._mind)

    def show(self, stimulus: Stimulus) -> None:
        """A calibration target is bold enough for any infant who sees at all."""
        target = stimulus.target
        if target and target.screen in self._screens and self.infant.acuity_cpd:
            self._mind.notice(self._catch_up(stimulus.t_ns), bearing_of(self.true_rig, target))

    def watch(self, drawn: Drawn) -> None:
        t_s = self._catch_up(drawn.t_ns)
        self._mind.see(t_s, drawn, self._real(tuple(self._behaviour.seat_mm(t_s).tolist())))

    def truth(self, moment: Moment) -> Truth:
        truth = super().truth(moment)
        left, right = (
            replace(eye, origin_mm=self._real(eye.origin_mm), pupil_mm=eye.pupil_mm * self._size)
            for eye in (truth.left, truth.right)
        )
        origin_mm, head_mm = self._real(truth.origin_mm), self._real(truth.head_mm)
        return replace(truth, origin_mm=origin_mm, head_mm=head_mm, left=left, right=right)

    @cached_property
    def _renderer(self) -> "Renderer":
        from gazerig_sim.scene.render import Renderer

        return Renderer(self._room, self.person)

    def _catch_up(self, t_ns: int) -> float:
        self.head_orientation(t_ns)
        return self._seconds(t_ns)

    def _real(self, point_mm: Vec3) -> Vec3:
        x, y, z = point_mm
        return x * self._size, y * self._size, z * self._size


class _Following(Behaviour):
    """Eyes and head go where the mind sends them."""

    def __init__(self, rig: Rig, person: Person, head_range_mm: float, mind: Mind) -> None:
        super().__init__(rig, person, head_range_mm)
        self._mind, self._distance_mm = mind, viewing_distance_mm(rig)
        self._next_glance_s = math.inf
        for blink in self._blinks:
            blink[0] = blink[0] if self._rng.random() < _BLINK_SHARE else math.inf

    def _advance(self, t_s: float) -> None:
        while self._mind.next_s <= t_s:
            glance = self._mind.act()
            direction = heading(glance.towards)
            reach_mm = self._distance_mm / max(-direction[2], 0.7)
            self._look(self._seat_mm + reach_mm * direction, max(glance.t_s, self._latest_s))
        super()._advance(t_s)


def _enlarged(rig: Rig, factor: float) -> Rig:
    """The same pictures come of it: the apertures grow with the distances."""

    def grown(point: tuple[float, ...]) -> tuple[float, ...]:
        return tuple(np.multiply(point, factor).tolist())

    cameras = tuple(
        camera.model_copy(
            update={
                "position_mm": grown(camera.position_mm),
                "aim_mm": grown(camera.aim_mm),
                "lens": camera.lens.model_copy(update={"f_number": camera.lens.f_number / factor}),
            }
        )
        for camera in rig.cameras
    )
    screens = tuple(
        screen.model_copy(update={"centre_mm": grown(screen.centre_mm), "size_mm": grown(screen.size_mm)})
        for screen in rig.screens
    )
    leds = tuple(led.model_copy(update={"position_mm": grown(led.position_mm)}) for led in rig.leds)
    parts = {"cameras": cameras, "screens": screens, "leds": leds, "subject_mm": grown(rig.subject_mm)}
    return rig.model_copy(update=parts)
