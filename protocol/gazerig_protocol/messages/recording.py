"""What the recorder publishes and accepts."""

from typing import Annotated, ClassVar, Literal

from msgspec import Meta

from gazerig_protocol.messages.base import Command, Message, Record, Result

FrameMode = Literal["full", "eyes", "captures", "none"]
Label = Annotated[str, Meta(max_length=256)]


class RecorderStatus(Message, frozen=True, kw_only=True):
    folder: str | None  #: None while idle.
    bundles: int
    lost: int
    minutes_left: float | None = None  #: Until the disk is full, at the recent rate.
    behind_s: float = 0.0  #: How long the oldest unwritten data has waited for the disk.
    failure: str | None = None  #: Why the last recording ended by itself. The next start clears it.
    data: str | None = None  #: Where the service puts its recordings. None from `gazerig record DIR`.


class RecordingStarted(Record, frozen=True):
    folder: str
    minutes_left: float


class RecordingSaved(Record, frozen=True):
    folder: str
    bundles: int
    lost: int
    incomplete: int = 0  #: Bundles that came without a frame from every camera.


class RecorderCommand(Command[Result], frozen=True):
    service: ClassVar[str] = "recorder"
    timeout_s: ClassVar[float] = 60.0


class StartRecording(RecorderCommand[RecordingStarted], frozen=True, tag="start_recording"):
    """Record into a new folder. Answered once the first bundle is on the disk."""

    subject: Label = ""  #: The rig's current subject if empty.
    task: Label = ""
    frames: FrameMode = "full"
    expected_s: Annotated[float, Meta(gt=0, le=1e7)] | None = None  #: Refused unless this much fits.


class StopRecording(RecorderCommand[RecordingSaved], frozen=True, tag="stop_recording"):
    """Answered once everything is durable, and refused if the recording failed."""


RECORDER_COMMANDS = (StartRecording, StopRecording)
