"""Follow a person's eyes while learning their shape from wherever they happen to look."""

import math
from collections.abc import Iterator, Mapping

import numpy as np

from gazerig_inference.examiner import Glimpse
from gazerig_inference.eyemodel import anatomy as an
from gazerig_inference.eyemodel.personal import Adjustment
from gazerig_inference.eyemodel.sighting import Sighting
from gazerig_inference.follower import Eyes, Follower
from gazerig_protocol.messages.acquisition import Bundle
from gazerig_protocol.rig import Matrix, Rig
from gazerig_protocol.ring import Image

_ALBUM_CELL_RAD = math.radians(13)
_SAME_SIZE = 0.025
_ROUNDS = 4  # Of learning, after the last new direction of gaze.


class Acquaintance:
    def __init__(self, rig: Rig, eyes: Eyes) -> None:
        self.follower = Follower(rig, eyes)
        self.traits = an.average_eyes()
        self._known = False
        self._album: dict[tuple[int, int, int], Sighting] = {}  # By side and direction of gaze.
        self._rounds_left = 0
        self._triangulated_mm = math.inf
        self._learning = self._learn()

    @property
    def pictures(self) -> list[tuple[int, Sighting]]:
        """The best sighting of each eye in each direction, with its side."""
        return [(side, sighting) for (side, _, _), sighting in self._album.items()]

    def observe(self, header: Bundle, frames: Mapping[str, Image]) -> list[Glimpse]:
        glimpses = self.follower.follow(header, frames, self.traits)
        if not self._known and not self.follower.alignment.fault:
            self._collect(glimpses)
            next(self._learning)
        return glimpses

    def study(self) -> None:
        """Learn now all that the pictures so far can teach, for work that is not live."""
        while self._rounds_left:
            next(self._learning)

    def know(self, traits: Matrix) -> None:
        """Take these traits, and learn no more."""
        self.traits, self._known = traits, True
        self.follower.alignment.settle()

    def _collect(self, glimpses: list[Glimpse]) -> None:
        for side, glimpse in enumerate(glimpses):
            if glimpse.stereo:
                self._resize(glimpse.stereo[1])
            for sighting in glimpse.stereo[:1] if glimpse.stereo else glimpse.sightings:
                azimuth, elevation = (
                    round(angle / _ALBUM_CELL_RAD) for angle in sighting.state[3:5].tolist()
                )
                kept = self._album.get((side, azimuth, elevation))
                if kept is None or _doubt(sighting) < 0.8 * _doubt(kept):
                    self._album[side, azimuth, elevation] = sighting
                    self._rounds_left = _ROUNDS

    def _resize(self, scale: float) -> None:
        """Jump to a size on which two triangulations agree. From far off they would pass for outliers."""
        radius_mm = scale * self.traits[:, an.RADIUS].mean()
        if abs(radius_mm / self._triangulated_mm - 1) < _SAME_SIZE < abs(scale - 1):
            self.traits, self._rounds_left, self._learning = (
                an.resized(self.traits, scale),
                _ROUNDS,
                self._learn(),
            )
        self._triangulated_mm = radius_mm

    def _learn(self) -> Iterator[None]:
        """Adjust the traits to the album, one picture at a step, so that no bundle waits for long."""
        while True:
            yield
            if self._rounds_left:
                album = self.pictures
                adjustment = Adjustment(self.traits, np.zeros((0, 3)), len(album))
                for side, sighting in album:
                    adjustment.add_picture(side, sighting)
                    yield
                self.traits, _ = adjustment.solve()
                self._rounds_left -= 1


def _doubt(sighting: Sighting) -> float:
    """Only two cameras together can tell a large eye from a near one."""
    return sighting.sd_rad * (3 if len(sighting.cameras) == 1 else 1)
