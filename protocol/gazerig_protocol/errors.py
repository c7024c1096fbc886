"""Errors meant for people: each names its cause and the next step."""


class GazerigError(Exception):
    """Base of every error that the command lines print without a traceback."""


class RigFileError(GazerigError):
    """The rig file cannot be used. The message lists every fault by key."""


class ProtocolError(GazerigError):
    """Bytes from another process are not a message of this protocol."""


class AlreadyRunning(GazerigError):
    """Another process already plays this role on this rig."""


class NoAnswer(GazerigError):
    """A process did not answer in time."""


class Refused(GazerigError):
    """A process understood a command and declined it."""


class FrameGone(GazerigError):
    """A frame's pixels left the ring before the reader had finished with them."""
