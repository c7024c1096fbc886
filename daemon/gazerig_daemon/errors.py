from gazerig_protocol.errors import GazerigError


class DeviceError(GazerigError):
    """A device is absent or failed. Trying again may help."""


class Misconfigured(DeviceError):
    """A device works, and cannot do what the rig file asks. Only a person can mend this."""
