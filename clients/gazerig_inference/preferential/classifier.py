"""Left, right or neither, from the eyes of one frame."""

import math
import operator
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np

from gazerig_inference.preferential import mixture
from gazerig_inference.preferential.files import Component, Features, Finder, Rejection, Trained
from gazerig_inference.preferential.reader import Optics, OwnReader, PaperReader, Reader, Reading
from gazerig_protocol.errors import Refused
from gazerig_protocol.fields import SIDES, bearing_of, fields
from gazerig_protocol.messages.base import Vec3
from gazerig_protocol.messages.gaze import ScreenPoint
from gazerig_protocol.rig import Matrix, Rig

Answer = Literal["left", "right", "neither"]
ANSWERS: tuple[Answer, Answer] = ("left", "right")
MOVED_MM = 15.0
LEAST_PEOPLE, _LEAST_READINGS = 3, 8  # The second, for each person and side.
MARGIN_DEG = 2.7  #: Around a field, for the differences between people that nobody has calibrated.


class Example(NamedTuple):
    """A frame in which a cooperative person looked at a known point."""

    person: int
    target: ScreenPoint
    readings: Sequence[Reading]


def feature(readings: Sequence[Reading]) -> Matrix:
    """Equation 4, a row for each eye."""
    vectors = [(reading.vector.real, reading.vector.imag) for reading in readings]
    return np.array([(x, y, x * y, x * x, y * y) for x, y in vectors])


def reader_for(rig: Rig, features: Features, finder: Finder, eyes: str = "both") -> Reader:
    return PaperReader(Optics(rig), finder, eyes) if features == "paper" else OwnReader(Optics(rig), eyes)


class Classifier:
    def __init__(self, rig: Rig, trained: Trained) -> None:
        if parts := moved(trained.geometry_mm, rig):
            raise Refused(
                f"The left/right classifier was trained with the {parts} elsewhere. "
                "Collect looks on this rig and train it again (`gazerig acuity train`)."
            )
        if trained.simulated and not rig.simulated:
            raise Refused("The left/right classifier was trained on simulated people. Train it on real ones.")
        self.trained, self._rig = trained, rig
        self._centre, self._spread = np.array(trained.centre), np.array(trained.spread)
        self._mixtures = mixture.Mixtures(
            *(
                np.array([[getattr(c, k) for c in side] for side in trained.sides])
                for k in ("logit", "mean", "root")
            )
        )
        self._thresholds = self._mixtures.thresholds()
        self._bearings = np.array(trained.bearings)
        self._corners = [
            [
                bearing_of(
                    rig, ScreenPoint(centre.screen, centre.x_px + sign * half, centre.y_px - sign * half)
                )
                for sign in (-1, 1)
            ]
            for centre, half in fields(rig)
        ]

    def answer(self, readings: Sequence[Reading], rejection: Rejection | None = None) -> Answer:
        features = feature(readings)
        log_likelihoods = self._mixtures.log_likelihoods((features - self._centre) / self._spread).mean(0)
        side = int(log_likelihoods.argmax())  # Equation 11.
        if (rejection or self.trained.rejection) == "eq12":
            return ANSWERS[side] if log_likelihoods[side] >= self._thresholds[side] else "neither"
        # A mixture pools both eyes, whose kappas are opposite, so it spans far more than its field.
        maps = self._bearings[[2 if reading.side is None else reading.side for reading in readings]]
        x, y = (maps[..., 0] + np.einsum("nij,nj->ni", maps[..., 1:], features[:, :2])).mean(0).tolist()
        low, high = self._corners[side]
        outside_deg = math.hypot(max(low.real - x, x - high.real, 0), max(low.imag - y, y - high.imag, 0))
        return ANSWERS[side] if outside_deg <= MARGIN_DEG else "neither"

    def share_right(self, examples: Sequence[Example]) -> float:
        """Of frames, in which no eye and `neither` count as wrong."""
        wanted = (ANSWERS[bearing_of(self._rig, one.target).real > 0] for one in examples)
        answers = (one.readings and self.answer(one.readings) for one in examples)
        return sum(map(operator.eq, answers, wanted)) / len(examples)


def moved(then_mm: Mapping[str, Vec3], rig: Rig) -> str:
    """The names of the parts that are no longer where they were."""
    now_mm = geometry_mm(rig)
    return " and the ".join(
        k for k in now_mm if k not in then_mm or math.dist(now_mm[k], then_mm[k]) > MOVED_MM
    )


def geometry_mm(rig: Rig) -> dict[str, Vec3]:
    optics = Optics(rig)
    places = {"seat": rig.subject_mm, "camera": optics.camera.position_mm}
    places |= {
        f"{name} LED": led.position_mm for name, led in zip(("first", "second"), optics.leds, strict=True)
    }
    for name, (centre, _) in zip(SIDES, fields(rig), strict=True):
        x, y, z = rig.screen(centre.screen).point_mm(centre.x_px, centre.y_px).tolist()
        places[f"{name} field"] = x, y, z
    return places


def train(
    rig: Rig, examples: Sequence[Example], features: Features, finder: Finder, rejection: Rejection = "field"
) -> Trained:
    rows = [
        (one.person, bearing_of(rig, one.target), reading) for one in examples for reading in one.readings
    ]
    people, sides = (
        np.array([row[0] for row in rows], np.intp),
        np.array([row[1].real > 0 for row in rows], np.intp),
    )
    usable = [
        p
        for p in set(people.tolist())
        if np.bincount(sides[people == p], minlength=2).min() >= _LEAST_READINGS
    ]
    if len(usable) < LEAST_PEOPLE:
        raise Refused(
            f"Eyes were read on both sides for {len(usable)} people, and training needs {LEAST_PEOPLE}; "
            "ten are better. Record more with `gazerig acuity collect`."
        )
    kept = np.isin(people, usable)
    rows, sides, people = (
        [row for row, keep in zip(rows, kept, strict=True) if keep],
        sides[kept],
        people[kept],
    )
    table = feature([row[2] for row in rows])
    targets = np.array([(1, row[1].real, row[1].imag) for row in rows])
    eyes = np.array([-1 if row[2].side is None else row[2].side for row in rows])
    centre, spread = table.mean(0), table.std(0)
    fitted = mixture.fit((table - centre) / spread, sides, np.unique(people, return_inverse=True)[1])
    left, right = (tuple(map(Component, *(part[side].tolist() for part in fitted))) for side in (0, 1))
    chosen = [own if (own := eyes == side).sum() >= 2 * _LEAST_READINGS else np.s_[:] for side in (0, 1, 2)]
    return Trained(
        geometry_mm=geometry_mm(rig),
        people=len(usable),
        simulated=rig.simulated,
        features=features,
        finder=finder,
        rejection=rejection,
        centre=centre.tolist(),
        spread=spread.tolist(),
        sides=(left, right),  # type: ignore[arg-type]
        bearings=[_bearing_map(targets[own], table[own, :2]) for own in chosen],
    )


def _bearing_map(targets: Matrix, vectors: Matrix) -> tuple[Vec3, Vec3]:
    """Equation 3's linear part, for anyone. Fitted forwards and inverted, or noise would shrink it."""
    near = np.ones(len(targets), bool)
    for _ in range(3):  # Without the frames in which someone looked elsewhere.
        forward = np.linalg.lstsq(targets[near], vectors[near], rcond=None)[0]
        misses = np.hypot(*(targets @ forward - vectors).T)
        near = misses <= 3 * np.median(misses)
    inverse = np.linalg.pinv(forward[1:])
    across, up = np.vstack([-forward[0] @ inverse, inverse]).T.tolist()
    return tuple(across), tuple(up)
