"""What the inference process, and reprocessing, need of anything that turns bundles into gaze."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Literal

from gazerig_protocol.errors import Refused
from gazerig_protocol.messages.acquisition import Bundle
from gazerig_protocol.messages.gaze import Calibration, EyeEvent, EyeGaze, Gaze, Look
from gazerig_protocol.rig import Rig
from gazerig_protocol.ring import Image

Kind = Literal["calibration", "validation", "drift_check"]


class BaseTracker(ABC):
    """As it stands it has no events and takes no calibration."""

    def __init__(self, rig: Rig, model_name: str) -> None:
        self.rig, self.model_name = rig, model_name
        self.subject = ""
        #: The calibration in force, then its latest validation and drift check.
        self.calibrations: dict[Kind, Calibration] = {}

    def new_subject(self, name: str) -> None:
        """Forget all about the last one."""
        self.subject, self.calibrations = name, {}

    @property
    def fault(self) -> str | None:
        """Why every sample is invalid, if the rig itself is at fault."""
        return None

    @property
    def calibrated(self) -> bool:
        return False

    @abstractmethod
    def process(
        self, header: Bundle, frames: Mapping[str, Image], intact: Callable[[], bool] = lambda: True
    ) -> Gaze:
        """One sample. Pass `intact` with borrowed frames: it is asked once the pixels have been read."""

    def skip(self, header: Bundle, reason: str) -> Gaze:
        """The invalid sample that stands for a bundle whose frames were not used."""
        return self.invalid(header, reason, EyeGaze(reason), EyeGaze(reason))

    def invalid(self, header: Bundle, reason: str | None, left: EyeGaze, right: EyeGaze) -> Gaze:
        return Gaze(
            t_ns=header.t_ns,
            bundle_run=header.run,
            pulse=header.pulse,
            model=self.model_name,
            calibrated=self.calibrated,
            reason=reason,
            point=None,
            origin_mm=None,
            direction=None,
            confidence=0.0,
            left=left,
            right=right,
        )

    def events(self, gaze: Gaze) -> list[EyeEvent]:
        """What starts or ends with this sample. Pass every sample, in order."""
        return []

    def finish(self) -> list[EyeEvent]:
        """End the event in progress, before a new subject or at the end of a recording."""
        return []

    def calibrate(self, looks: Sequence[Look]) -> Calibration:
        """Fit the subject. A calibration that is not accepted changes nothing."""
        raise self._uncalibrated()

    def validate(self, looks: Sequence[Look]) -> Calibration:
        raise self._uncalibrated()

    def drift_check(self, look: Look) -> Calibration:
        """Measure the error at one target. Nothing is corrected: drift has a cause to find."""
        raise self._uncalibrated()

    def apply(self, calibration: Calibration) -> None:
        """Put an accepted calibration in force, such as one from a recording."""
        raise self._uncalibrated()

    def _uncalibrated(self) -> Refused:
        return Refused(f"The {self.model_name} model takes no calibration. Switch with `gazerig model`.")
