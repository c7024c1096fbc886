"""Pupils and glints where no eye model fits, as in footage from a rig whose LEDs are unknown."""

from collections.abc import Iterator

from gazerig_inference.examiner import view_of
from gazerig_inference.eyemodel.sighting import Viewpoint
from gazerig_inference.features import EyeTracker, detect_eye
from gazerig_protocol.messages.gaze import EyeView
from gazerig_protocol.rig import Camera
from gazerig_protocol.ring import Image

_CLOSE_UP_MM = 80  # A narrower frame cannot hold both eyes.


class Spotter:
    def __init__(self, camera: Camera) -> None:
        self.camera, px_per_mm = camera.name, Viewpoint(camera).pixels_per_mm
        self._tracker = EyeTracker(px_per_mm) if camera.size_px[0] > _CLOSE_UP_MM * px_per_mm else None

    def spot(self, frame: Image) -> Iterator[EyeView]:
        """The left eye, then the right. A lone eye is called the left."""
        for eye in reversed(self._tracker.track(frame)) if self._tracker else [detect_eye(frame)]:
            yield view_of(self.camera, eye)
