"""How the stand-in PySpin reaches the simulator's cameras: its USB cable.

Requests are msgpack lists on one socket. `begin` also hands over the camera's buffers and a second socket
that announces frames. The buffers start with one byte for each, set while it is lent to the SDK.
"""

import struct

SOCKET = "sim.usb"
MAX_BYTES = 4096
FLAGS_BYTES = 4096
ANNOUNCEMENT = struct.Struct("<BHHQQ")  # status, buffer, picture, frame id, timestamp

WHOLE, INCOMPLETE = 0, 9  # Spinnaker's image statuses.
ABORT, HANG = 254, 255  # Orders to misbehave as the real SDK can.

NOT_INITIALIZED, IN_USE, ACCESS_DENIED, TIMEOUT, INVALID_BUFFER = -1002, -1004, -1005, -1011, -1013
IO_ERROR = -1010
