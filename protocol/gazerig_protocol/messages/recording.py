"""What the recorder publishes and accepts."""

from gazerig_protocol.messages.base import Message


class RecorderStatus(Message, frozen=True, kw_only=True):
    folder: str | None  #: None while idle.
    bundles: int
    lost: int
