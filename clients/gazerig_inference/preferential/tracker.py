"""The classifier as a gaze model. Gaze is at the centre of the field that it answers."""

from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from gazerig_inference.preferential.classifier import ANSWERS, Classifier, reader_for
from gazerig_inference.preferential.files import Trained, load
from gazerig_inference.screens import plain, unit
from gazerig_inference.store import default_folder
from gazerig_inference.tracking import BaseTracker
from gazerig_protocol.errors import Refused
from gazerig_protocol.fields import fields
from gazerig_protocol.messages.acquisition import Bundle
from gazerig_protocol.messages.gaze import CLASSIFIER, EyeGaze, Eyes, Gaze
from gazerig_protocol.rig import Rig
from gazerig_protocol.ring import Image


def default_path(rig: Rig) -> Path:
    return default_folder().with_name("classifiers") / f"{rig.name}.json"


class PreferentialTracker(BaseTracker):
    def __init__(self, rig: Rig, path: Path | None, eyes: Eyes) -> None:
        super().__init__(rig, CLASSIFIER)
        if not (path or default_path(rig).exists()):
            raise Refused(
                f"No left/right classifier has been trained for this rig ({default_path(rig)}). "
                "Run `gazerig acuity collect` with some adults, then `gazerig acuity train`."
            )
        self._classifier, self._eyes = Classifier(rig, load(path or default_path(rig), Trained)), eyes
        centres = (field.centre for field in fields(rig))
        self._fields = {
            answer: (centre, rig.screen(centre.screen).point_mm(centre.x_px, centre.y_px))
            for answer, centre in zip(ANSWERS, centres, strict=True)
        }
        self.new_subject("")

    def new_subject(self, name: str) -> None:
        super().new_subject(name)
        trained = self._classifier.trained
        self._reader = reader_for(self.rig, trained.features, trained.finder, self._eyes)

    def process(
        self, header: Bundle, frames: Mapping[str, Image], intact: Callable[[], bool] = lambda: True
    ) -> Gaze:
        optics = self._reader.optics
        if optics.camera.name not in frames:
            return self.skip(header, "no_frames")
        if any(led.channel not in header.leds for led in optics.leds):
            return self.skip(header, "no_glints")
        readings = self._reader.read(frames[optics.camera.name])
        if not intact():
            return self.skip(header, "frame_overwritten")
        if not readings:
            return self.skip(header, "no_eye")
        answer, eyes = self._classifier.answer(readings), [EyeGaze("no_eye")] * 2
        places_mm = [optics.eye_mm(reading) for reading in readings]
        for reading, place_mm in zip(readings, places_mm, strict=True):
            eyes[reading.side or 0] = EyeGaze(
                "side_only", origin_mm=plain(place_mm), views=(optics.view(reading),)
            )
        origin_mm = np.mean(places_mm, 0)
        gaze = replace(self.invalid(header, "neither", *eyes), side=answer, origin_mm=plain(origin_mm))
        if answer == "neither":
            return gaze
        centre, centre_mm = self._fields[answer]
        return replace(
            gaze, reason=None, point=centre, direction=plain(unit(centre_mm - origin_mm)), confidence=1.0
        )
