"""Gaze, head pose, markers and events as Lab Streaming Layer streams.

LSL's clock on Linux is CLOCK_MONOTONIC, like the rig's, so each sample keeps the time at which it happened.
"""

import json
import logging
import math
import os
import socket
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
import pylsl

from gazerig_bridges.described import DescribedRig
from gazerig_bridges.doorman import Doorman, internet_sockets, own_sockets
from gazerig_protocol.bus import Subscriber
from gazerig_protocol.commands import Commander
from gazerig_protocol.errors import GazerigError
from gazerig_protocol.lifecycle import Notifier
from gazerig_protocol.messages.acquisition import Health, ImuSample, Marker, Trigger
from gazerig_protocol.messages.base import Message
from gazerig_protocol.messages.gaze import Calibration, EyeEvent, EyeGaze, Gaze
from gazerig_protocol.messages.stimulus import Onset, Stimulus
from gazerig_protocol.rig import Rig
from gazerig_protocol.runtime import Runtime
from gazerig_protocol.topics import TOPIC_OF

log = logging.getLogger(__name__)

THIS_HOST_ONLY = """
[ports]
IPv6 = disable
[multicast]
ResolveScope = machine
ListenAddress = 127.0.0.1
Interfaces = {127.0.0.1}
[log]
level = -1
"""
EVENTS = (EyeEvent, Trigger, Stimulus, Onset, Calibration)
#: A calibration's parameters describe the subject's eyes, and LSL is open to all who can reach it.
_UNPUBLISHED = {"run", "seq", "sent_ns", "v", "subject", "parameters", "looks", "points"}
_NAN3 = (math.nan,) * 3
_RATE_TOLERANCE = 0.001
_SIZES = ("width_px", "height_px", "width_mm", "height_mm")

Channel = dict[str, str]


def _eye_channels(eye: str) -> list[Channel]:
    """Types and units are those of XDF's Gaze metadata."""
    rows = [
        ("screen", "Screen", "index"),
        ("x", "ScreenX", "pixels"),
        ("y", "ScreenY", "pixels"),
        ("confidence", "Confidence", "normalized"),
        *((f"direction_{axis}", f"Direction{axis.upper()}", "normalized") for axis in "xyz"),
        *((f"position_{axis}", f"Position{axis.upper()}", "millimeters") for axis in "xyz"),
        *([] if eye == "both" else [("pupil", "Diameter", "millimeters")]),
    ]
    prefix = "gaze" if eye == "both" else eye
    return [
        {"label": f"{prefix}_{name}", "eye": eye, "type": kind, "unit": unit} for name, kind, unit in rows
    ]


GAZE_CHANNELS = [channel for eye in ("both", "left", "right") for channel in _eye_channels(eye)]
HEAD_CHANNELS = [
    {"label": label, "object": "head", "type": f"Orientation{letter}", "unit": unit}
    for labels, letters, unit in (
        (("yaw", "pitch", "roll"), "HPR", "degrees"),
        (("quaternion_w", "quaternion_x", "quaternion_y", "quaternion_z"), "ABCD", "normalized"),
    )
    for label, letter in zip(labels, letters, strict=True)
]


def gaze_values(gaze: Gaze, screens: Sequence[str]) -> list[float]:
    """In the order of GAZE_CHANNELS. What is unknown is NaN."""
    values: list[float] = []
    eyes: tuple[Gaze | EyeGaze, ...] = gaze, gaze.left, gaze.right
    for eye in eyes:
        point = eye.point
        values += (
            (screens.index(point.screen), point.x_px, point.y_px)
            if point and point.screen in screens
            else _NAN3
        )
        values += (eye.confidence, *(eye.direction or _NAN3), *(eye.origin_mm or _NAN3))
        if isinstance(eye, EyeGaze):
            values.append(eye.pupil_mm or math.nan)
    return values


def event_text(message: Message) -> str:
    fields = {key: value for key, value in msgspec.to_builtins(message).items() if key not in _UNPUBLISHED}
    return json.dumps({"topic": TOPIC_OF[type(message)].name, **fields})


class Outlets:
    """Each keeps its `source_id` when it is made anew, which lets inlets carry on."""

    def __init__(self, rig: Rig, rate_hz: float, doorman: Doorman | None) -> None:
        """With a doorman, the streams are for this host's users of the rig."""
        self.rig, self._screens = rig, [screen.name for screen in rig.screens]
        self._rate_hz, self._doorman = rate_hz, doorman
        self._gaze = self._open("gaze", "Gaze", GAZE_CHANNELS, rate_hz)
        self._head = self._open("head", "MoCap", HEAD_CHANNELS, rig.imu.rate_hz) if rig.imu else None
        self._markers = self._open("markers", "Markers", [{"label": "marker", "type": "Marker"}])
        self._events = self._open("events", "Events", [{"label": "event", "type": "JSON"}])

    def set_rate(self, rate_hz: float) -> None:
        if not math.isclose(rate_hz, self._rate_hz, rel_tol=_RATE_TOLERANCE):
            del self._gaze  # An inlet would not choose between two streams of one source.
            self._rate_hz, self._gaze = rate_hz, self._open("gaze", "Gaze", GAZE_CHANNELS, rate_hz)

    def push(self, message: Message) -> None:
        if isinstance(message, Gaze):
            self._send(self._gaze, gaze_values(message, self._screens), message)
        elif isinstance(message, ImuSample):
            if self._head and message.imu == "head" and (pose := message.pose):
                self._send(
                    self._head, [pose.yaw_deg, pose.pitch_deg, pose.roll_deg, *pose.quaternion], message
                )
        elif isinstance(message, Marker):
            self._send(self._markers, [message.text], message)
        else:
            self._send(self._events, [event_text(message)], message)

    def _send(self, outlet: Any, values: Sequence[object], message: Message) -> None:
        """An inlet gets only what is pushed while it is connected, so strangers are cut off first."""
        if outlet.have_consumers():
            if self._doorman:
                self._doorman.turn_away_strangers()
            outlet.push_sample(values, message.t_ns / 1e9)

    def _open(
        self, name: str, kind: str, channels: list[Channel], rate_hz: float = pylsl.IRREGULAR_RATE
    ) -> Any:
        source_id = f"gazerig-{socket.gethostname()}-{self.rig.name}-{name}"
        form = pylsl.cf_double64 if rate_hz else pylsl.cf_string
        info = pylsl.StreamInfo(f"gazerig-{name}", kind, len(channels), rate_hz, form, source_id)
        description: dict[str, Any] = {
            "channels": {"channel": channels},
            "acquisition": {
                "manufacturer": "gazerig",
                "model": self.rig.name,
                "simulated": self.rig.simulated,
            },
            "synchronization": {"can_drop_samples": True},  # Or pyxdf would draw a line through the gaps.
        }
        if kind == "Gaze":
            description["screens"] = {
                "screen": [
                    {"index": index, "name": screen.name, "origin": "top left"}
                    | dict(zip(_SIZES, (*screen.size_px, *screen.size_mm), strict=True))
                    for index, screen in enumerate(self.rig.screens)
                ]
            }
        _fill(info.desc(), description)
        outlet = pylsl.StreamOutlet(info)
        if self._doorman:
            _close_to_other_hosts()
        return outlet


def _close_to_other_hosts() -> None:
    """liblsl's data ports listen on every interface, and it has no setting for that."""
    options = socket.SOL_SOCKET, socket.SO_BINDTODEVICE
    for _, link in internet_sockets(own_sockets()):
        try:
            if not link.getsockopt(*options, 16):
                link.setsockopt(*options, b"lo")
        except PermissionError:
            raise GazerigError(
                "Linux before 5.7 cannot keep LSL's ports to this host. Add --network, behind a firewall."
            ) from None


def _fill(element: Any, tree: dict[str, Any]) -> None:
    for tag, content in tree.items():
        for one in content if isinstance(content, list) else [content]:
            if isinstance(one, dict):
                _fill(element.append_child(tag), one)
            else:
                element.append_child_value(tag, one if isinstance(one, str) else json.dumps(one))


def serve(runtime: Runtime, stop: threading.Event, *, network: bool) -> None:
    if (settings := os.environ.get("LSLAPICFG")) and not Path(settings).is_file():
        raise GazerigError(f"LSLAPICFG names {settings}, which is not there. Correct it, or unset it.")
    if local := not (network or settings):
        pylsl.set_config_content(THIS_HOST_ONLY)
    notifier, outlets = Notifier(), None
    with (
        runtime.claim("lsl"),
        Subscriber[Message](runtime, Health, Gaze, ImuSample, Marker, *EVENTS) as subscriber,
        Commander(runtime) as commander,
    ):
        described = DescribedRig(commander)
        notifier.ready()
        if not runtime.is_running("daemon"):
            log.info("Waiting for the daemon in %s.", runtime.folder)
        while not stop.is_set():
            notifier.progress()
            message = subscriber.receive(0.2)
            if isinstance(message, Health):
                if rig := described.follow(message.run):
                    outlets = None  # The old streams end before the new ones begin.
                    outlets = Outlets(rig, message.settings.rate_hz, Doorman(runtime) if local else None)
                    log.info(
                        "Publishing to LSL%s.", ", for this host. Add --network for others" if local else ""
                    )
                if outlets:
                    outlets.set_rate(message.settings.rate_hz)
            elif message and outlets:
                outlets.push(message)
