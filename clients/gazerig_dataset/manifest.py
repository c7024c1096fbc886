"""What a recording says about itself, and the messages that only recordings hold."""

import platform
import time
from collections.abc import Iterable
from importlib.metadata import version
from typing import Any

import msgspec

from gazerig_protocol.messages.base import VERSION, Message, Record
from gazerig_protocol.messages.recording import FrameMode
from gazerig_protocol.rig import Rig
from gazerig_protocol.topics import TOPICS

FORMAT_VERSION = 1
MANIFEST_FILE = "recording.json"
MANIFEST_TOPIC = "manifest"


class Loss(Message, frozen=True, kw_only=True):
    """Messages or frames that the recorder knows it does not have."""

    topic: str
    stage: str
    of_run: str
    first: int  #: The first `seq` that is missing; for frames, the pulse.
    count: int


class Ending(Message, frozen=True, kw_only=True):
    """The last message of a recording that was closed."""

    failure: str | None
    frame_segments: int


TOPIC_NAMES: dict[type[Message], str] = {topic.type: topic.name for topic in TOPICS}
TOPIC_NAMES |= {Loss: "loss", Ending: "ending"}


def frames_topic(camera: str) -> str:
    return f"frames/{camera}"


class Manifest(Record, frozen=True, kw_only=True):
    format: int
    protocol: int
    subject: str
    task: str
    frames: FrameMode
    simulated: bool
    source: str  #: `live`, or what the recording was imported or reprocessed from.
    rate_hz: float
    start_ns: int
    wall_ns: int  #: Unix time at `start_ns`.
    versions: dict[str, str]
    topics: tuple[str, ...]  #: A topic's place in this list is its MCAP channel.
    rig: dict[str, Any]

    @classmethod
    def new(cls, rig: Rig, frames: FrameMode = "full", **known: Any) -> "Manifest":
        """The manifest of a recording that starts now."""
        manifest = cls(
            format=FORMAT_VERSION,
            protocol=VERSION,
            subject="",
            task="",
            frames=frames,
            simulated=rig.simulated,
            source="live",
            rate_hz=rig.acquisition.rate_hz,
            start_ns=time.monotonic_ns(),
            wall_ns=time.time_ns(),
            versions={"gazerig": version("gazerig"), "python": platform.python_version()},
            topics=_topics(camera.name for camera in rig.cameras),
            rig=rig.model_dump(mode="json"),
        )
        return msgspec.structs.replace(manifest, **known)

    def as_json(self) -> bytes:
        return msgspec.json.format(msgspec.json.encode(self)) + b"\n"


def _topics(cameras: Iterable[str]) -> tuple[str, ...]:
    return (MANIFEST_TOPIC, *TOPIC_NAMES.values(), *map(frames_topic, cameras))
