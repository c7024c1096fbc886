"""The captures in a recording: which target each press was for, and whose it was."""

import bisect
import hashlib
from collections.abc import Iterator
from typing import NamedTuple

from gazerig_dataset import Recording
from gazerig_dataset.recording import Kind
from gazerig_inference.network.dataset import TEST, TRAINING, VALIDATION
from gazerig_protocol.messages.acquisition import Marker, Subject
from gazerig_protocol.messages.gaze import EyeEvent, ScreenPoint
from gazerig_protocol.messages.stimulus import Stimulus


class Press(NamedTuple):
    person: str
    t_ns: int
    target: ScreenPoint
    reaction_s: float
    event: str | None  #: `saccade` or `blink`, if inference was running and saw one then.

    @property
    def split(self) -> int:
        """As good as random, and the same in every dataset, so that no model is tested on what it learnt."""
        digest = hashlib.sha256(
            f"{self.t_ns} {self.target.x_px:.0f} {self.target.y_px:.0f}".encode()
        ).digest()
        share = int.from_bytes(digest[:4], "big") / 2**32
        return TRAINING if share < 0.63 else VALIDATION if share < 0.7 else TEST


def presses(recording: Recording) -> Iterator[Press]:
    """An unnamed subject is taken for a person of their own."""
    stimuli, subjects = list(recording.messages(Stimulus)), list(recording.messages(Subject))
    events = [e for e in recording.messages(EyeEvent) if e.kind != "fixation" and e.end_ns]
    for marker in recording.messages(Marker):
        stimulus = _latest(stimuli, marker.t_ns)
        if marker.capture and stimulus and stimulus.phase == "targets" and stimulus.target:
            subject, event = _latest(subjects, marker.t_ns), _latest(events, marker.t_ns)
            name = (subject or recording.manifest).subject or recording.folder.name
            during = event.kind if event and marker.t_ns < (event.end_ns or 0) else None
            yield Press(name, marker.t_ns, stimulus.target, (marker.t_ns - stimulus.t_ns) / 1e9, during)


def _latest(messages: list[Kind], t_ns: int) -> Kind | None:
    place = bisect.bisect_right(messages, t_ns, key=lambda message: message.t_ns)
    return messages[place - 1] if place else None
