"""Ask the vendors' SDKs what they see, from a process that may crash."""

import threading
from contextlib import closing

from gazerig_daemon.camera.spinnaker import Found, find_cameras
from gazerig_daemon.child import Channel, Child, Note, import_sdk, serve
from gazerig_daemon.imu.xda_worker import SDK_SOURCE

_TIMEOUT_S = 60


class Look(Note, frozen=True):
    module: str
    for_cameras: bool


class Seen(Note, frozen=True):
    version: str
    cameras: list[Found]


def look(module: str, *, for_cameras: bool) -> Seen:
    """Raises DeviceError if the SDK cannot be used."""
    with closing(Child(__name__, Seen, {})) as process:
        process.send(Look(module, for_cameras))
        seen: Seen = process.wait_for_note(_TIMEOUT_S, threading.Event())
    return seen


def _work(channel: Channel) -> None:
    order: Look = channel.receive(flags=0)
    if order.for_cameras:
        channel.send(Seen(*find_cameras(order.module)))
    else:
        import_sdk(order.module, SDK_SOURCE)
        channel.send(Seen("", []))


def main() -> None:
    serve(Look, _work)
