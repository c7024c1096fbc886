from gazerig_protocol.errors import GazerigError


class RecordingError(GazerigError):
    """A recording cannot be made, read or converted."""


class Damaged(RecordingError):
    """A chunk's bytes are not the ones that were written."""
