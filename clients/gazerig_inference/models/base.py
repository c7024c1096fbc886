"""What the tracker needs of a gaze model."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import ClassVar, NamedTuple

from gazerig_inference.examiner import Glimpse
from gazerig_inference.eyemodel.sighting import Sighting
from gazerig_inference.follower import Eyes
from gazerig_inference.screens import Ray, Screens
from gazerig_protocol.messages.acquisition import Bundle
from gazerig_protocol.messages.gaze import ScreenPoint
from gazerig_protocol.rig import Rig
from gazerig_protocol.ring import Image

Parameters = dict[str, list[float]]
Sample = Sequence[Sequence[Sighting]]  #: One bundle's sightings of the left eye, and of the right.


class Held(NamedTuple):
    """The samples in which the subject held their gaze on a target."""

    target: ScreenPoint
    samples: Sequence[Sample]


class Model(ABC):
    tolerance_deg: ClassVar[float]  #: The mean error beyond which a calibration or validation fails.

    def __init__(self, rig: Rig, eyes: Eyes) -> None:
        self.rig = rig
        self.screens = Screens(rig)
        self.calibrated = False

    @property
    def fault(self) -> str | None:
        """What is wrong with the rig, if the model has noticed anything."""
        return None

    def meet(self, subject: str) -> None:  # noqa: B027
        """Take up whatever the model already knows of this person."""

    @abstractmethod
    def observe(self, header: Bundle, frames: Mapping[str, Image]) -> list[Glimpse]:
        """The left eye and the right."""

    @abstractmethod
    def ray(self, side: int, sightings: Sequence[Sighting], *, stale: bool = False) -> Ray | None:
        """One eye's gaze. Sightings are `stale` if the model may have changed since they were observed."""

    @abstractmethod
    def fit(self, held: Sequence[Held]) -> Parameters:
        """What `apply` takes. Raises `Refused` if these looks cannot calibrate the model."""

    @abstractmethod
    def apply(self, parameters: Parameters) -> None:
        """Become calibrated. Raises KeyError or ValueError, changing nothing, if they do not suit."""
