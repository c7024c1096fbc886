"""Bundles in, gaze out. It does no I/O, so live, replayed and recorded frames all go through it."""

import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from msgspec.structs import replace

from gazerig_inference.calibration import History, judge, measure
from gazerig_inference.events import Event, EventDetector
from gazerig_inference.examiner import Glimpse
from gazerig_inference.follower import Eyes
from gazerig_inference.models import find_model
from gazerig_inference.models.base import Held, Model, Parameters
from gazerig_inference.screens import Ray, plain, unit
from gazerig_inference.tracking import BaseTracker, Kind
from gazerig_protocol.directions import angle_deg
from gazerig_protocol.errors import Refused
from gazerig_protocol.messages.acquisition import Bundle
from gazerig_protocol.messages.gaze import Calibration, EyeEvent, EyeGaze, Gaze, Look, PointError
from gazerig_protocol.rig import Rig
from gazerig_protocol.ring import Image

_HALF_CONFIDENCE_RAD = math.radians(0.5)
_SURER = 1.4  # Of two eyes that disagree, one with this much less error is believed.
_DISAGREEMENT_DEG = {False: 14.0, True: 5.0}  # Between the eyes, uncalibrated and calibrated.


class Tracker(BaseTracker):
    def __init__(self, rig: Rig, model: str = "geometric", eyes: Eyes = "both") -> None:
        name, self._make = find_model(model)
        super().__init__(rig, name)
        self._eyes = eyes
        self.new_subject("")

    def new_subject(self, name: str) -> None:
        super().new_subject(name)
        self._model = self._make(self.rig, self._eyes)
        self._model.meet(name)
        self._history = History()
        self._detector = EventDetector()
        self._t_ns = 0
        self._span_mm = np.zeros(3)  # From the left eye to the right, in the head's axes.
        self._origin_mm = np.array(self.rig.subject_mm)

    @property
    def fault(self) -> str | None:
        return self._model.fault

    @property
    def calibrated(self) -> bool:
        return self._model.calibrated

    def process(
        self, header: Bundle, frames: Mapping[str, Image], intact: Callable[[], bool] = lambda: True
    ) -> Gaze:
        model, self._t_ns = self._model, header.t_ns
        glimpses = model.observe(header, frames)
        if not intact():
            return self.skip(header, "frame_overwritten")
        if model.fault:
            glimpses = [Glimpse("camera_moved", [], glimpse.views) for glimpse in glimpses]
        self._history.add(header.t_ns, [glimpse.sightings for glimpse in glimpses])
        rays = [model.ray(side, g.sightings) if g.sightings else None for side, g in enumerate(glimpses)]
        left, right = (self._eye(glimpse, ray) for glimpse, ray in zip(glimpses, rays, strict=True))
        valid = [ray for ray in rays if ray]
        if not valid:
            reason = right.reason if left.reason in ("no_eye", "no_pupil") and right.views else left.reason
            return self.invalid(header, "eyes_closed" if reason == "no_pupil" else reason, left, right)
        both = model.screens.combine(valid)
        if len(valid) == 2:
            regard_mm = model.screens.regard_mm(both)
            apart_deg = sum(angle_deg(ray.direction, unit(regard_mm - ray.origin_mm)) for ray in valid)
            surer = min(valid, key=lambda ray: ray.sd_rad)
            limit_deg = _DISAGREEMENT_DEG[model.calibrated]
            if apart_deg > limit_deg / 2 and max(ray.sd_rad for ray in valid) > _SURER * surer.sd_rad:
                both, rays = surer, [ray if ray is surer else None for ray in rays]
            elif apart_deg > limit_deg:
                return self.invalid(header, "eyes_disagree", left, right)
        both = self._from_between(both, rays, glimpses)
        self._origin_mm = both.origin_mm
        return replace(
            self.invalid(header, None, left, right),
            point=model.screens.hit(both.origin_mm, both.direction),
            origin_mm=plain(both.origin_mm),
            direction=plain(both.direction),
            confidence=_confidence(both),
        )

    def events(self, gaze: Gaze) -> list[EyeEvent]:
        closed = gaze.reason == "eyes_closed"
        return self._located(self._detector.push(gaze.t_ns, gaze.direction, eyes_closed=closed))

    def finish(self) -> list[EyeEvent]:
        return self._located(self._detector.finish())

    def calibrate(self, looks: Sequence[Look]) -> Calibration:
        held = self._held(looks, keep=True)
        usable = [one for one in held if one.samples]
        if not usable:
            return self._report("calibration", looks, self._model, held, {})
        try:
            parameters = self._model.fit(usable)
        except Refused as refusal:
            points = [PointError(look.target, None, None, None) for look in looks]
            return self._outcome("calibration", looks, points, (False, None, str(refusal)), {})
        trial = self._make(self.rig, self._eyes)
        trial.apply(parameters)
        calibration = self._report("calibration", looks, trial, held, parameters)
        if calibration.accepted:
            self.apply(calibration)
        return calibration

    def validate(self, looks: Sequence[Look]) -> Calibration:
        return self._check("validation", looks)

    def drift_check(self, look: Look) -> Calibration:
        return self._check("drift_check", [look])

    def apply(self, calibration: Calibration) -> None:
        if (
            calibration.kind != "calibration"
            or not calibration.accepted
            or calibration.model != self.model_name
        ):
            raise Refused(
                f"Only an accepted calibration of the {self.model_name} model can be applied to it."
            )
        try:
            for values in calibration.parameters.values():
                np.asarray_chkfinite(values)
            self._model.apply(calibration.parameters)
        except (KeyError, ValueError):
            raise Refused(
                "The calibration was made on another rig, or is damaged. Calibrate again."
            ) from None
        self.calibrations = {"calibration": calibration}

    def _located(self, events: list[Event]) -> list[EyeEvent]:
        hit = self._model.screens.hit
        return [
            EyeEvent(
                t_ns=event.start_ns,
                kind=event.kind,
                end_ns=event.end_ns,
                point=None if event.direction is None else hit(self._origin_mm, np.array(event.direction)),
                amplitude_deg=event.amplitude_deg,
            )
            for event in events
        ]

    def _from_between(self, gaze: Ray, rays: list[Ray | None], glimpses: list[Glimpse]) -> Ray:
        """Keep the ray midway between the eyes when one drops out, or its direction would jump by degrees."""
        left, right = rays
        head = glimpses[0 if left else 1].sightings[0].head
        if left and right:
            self._span_mm = head @ (right.origin_mm - left.origin_mm)
            return gaze
        origin_mm = gaze.origin_mm + self._span_mm @ head * (0.5 if left else -0.5)
        return Ray(origin_mm, unit(self._model.screens.regard_mm(gaze) - origin_mm), gaze.sd_rad)

    def _held(self, looks: Sequence[Look], *, keep: bool = False) -> list[Held]:
        if self.fault:
            raise Refused(self.fault)
        for look in looks:
            self._model.screens.point_mm(look.target)
        return self._history.held(looks, keep=keep)

    def _check(self, kind: Kind, looks: Sequence[Look]) -> Calibration:
        outcome = self._report(kind, looks, self._model, self._held(looks), {})
        if self.calibrations:
            self.calibrations[kind] = outcome
        return outcome

    def _report(
        self, kind: Kind, looks: Sequence[Look], model: Model, held: Sequence[Held], parameters: Parameters
    ) -> Calibration:
        points = [measure(model, one) for one in held]
        tolerance_deg = model.tolerance_deg * (1.5 if kind == "drift_check" else 1)
        verdict = judge(points, tolerance_deg, fitted=kind == "calibration")
        return self._outcome(kind, looks, points, verdict, parameters)

    def _outcome(
        self,
        kind: Kind,
        looks: Sequence[Look],
        points: Sequence[PointError],
        verdict: tuple[bool, float | None, str],
        parameters: Parameters,
    ) -> Calibration:
        accepted, error_deg, detail = verdict
        return Calibration(
            t_ns=self._t_ns,
            kind=kind,
            subject=self.subject,
            model=self.model_name,
            accepted=accepted,
            detail=detail,
            error_deg=error_deg,
            points=tuple(points),
            parameters=parameters,
            looks=tuple(looks),
        )

    def _eye(self, glimpse: Glimpse, ray: Ray | None) -> EyeGaze:
        if not ray:
            unmapped = "outside_calibration" if self._model.calibrated else "not_calibrated"
            return EyeGaze(glimpse.reason or unmapped, views=tuple(glimpse.views))
        return EyeGaze(
            None,
            self._model.screens.hit(ray.origin_mm, ray.direction),
            plain(ray.origin_mm),
            plain(ray.direction),
            glimpse.sightings[0].pupil_mm,
            _confidence(ray),
            tuple(glimpse.views),
        )


def _confidence(ray: Ray) -> float:
    return 1 / (1 + (ray.sd_rad / _HALF_CONFIDENCE_RAD) ** 2)
