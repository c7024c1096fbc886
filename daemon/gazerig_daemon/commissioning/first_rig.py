"""`gazerigd init`: turn a template and the devices that are plugged in into a lab's first rig file."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol

import cv2
import numpy as np

from gazerig_daemon import settings as rules
from gazerig_daemon.commissioning import discovery
from gazerig_daemon.commissioning.sdk_probe import look
from gazerig_daemon.commissioning.trial import Trial, trial
from gazerig_protocol.errors import GazerigError
from gazerig_protocol.messages.acquisition import SetLeds
from gazerig_protocol.rig import Led, Rig, Vector
from gazerig_protocol.rigfile import parse_rig
from gazerig_protocol.ring import FrameReader, Image
from gazerig_protocol.runtime import Runtime

_LOOK_RATE_HZ = 10  # Slow enough for every camera to share one USB controller.
_LIT_GREY_LEVELS = 0.5
_RATINGS = {
    "radiant_intensity_w_sr": "One LED's greatest radiant intensity when stuck on, in W/sr",
    "emitter_area_mm2": "Its emitting area, in mm2",
    "wavelength_nm": "Its wavelength, in nm",
    "closest_distance_mm": "The closest that any eye can get to an LED, in mm",
}


class Technician(Protocol):
    def tell(self, text: str) -> None: ...
    def show(self, pixels: Image, saved_as: Path) -> None: ...
    def choose(self, question: str, options: Sequence[str], default: str) -> str: ...
    def confirm(self, question: str) -> bool: ...
    def number(self, question: str) -> float: ...


def first_rig(template: Rig, ports: Sequence[Path], runtime: Runtime, technician: Technician) -> Rig:
    """The template gives positions, names and screens. Serials, ports, channels and ratings are found out."""
    if runtime.is_running("daemon"):
        raise GazerigError("The daemon holds the devices. Stop it first: sudo systemctl stop gazerigd")
    document: dict[str, Any] = template.model_dump(mode="json") | {"geometry": "drawn"}
    serials = [camera.serial for camera in look(template.sdk.pyspin, for_cameras=True).cameras]
    technician.tell(f"Cameras found: {', '.join(serials) or 'none'}")
    if not 0 < len(serials) <= len(template.cameras):
        raise GazerigError(
            f"The template has {len(template.cameras)} cameras, and {len(serials)} are plugged in. "
            "Run `gazerigd doctor`, or give another template with --like."
        )
    _assign_ports(document, ports or discovery.likely_ports(), technician)
    document["led_safety"] = _ask_ratings(document, technician)
    unnamed = [
        document["cameras"][0] | {"name": f"s{n}", "serial": serial} for n, serial in enumerate(serials)
    ]
    slow = document["acquisition"] | {"rate_hz": _LOOK_RATE_HZ}
    looking = parse_rig(
        document | {"cameras": unnamed, "acquisition": slow, "imu": None, "platform_imu": None}
    )
    # The pictures may show a face, so they are private and do not outlast the questions.
    with trial(looking, runtime) as session, tempfile.TemporaryDirectory(prefix="gazerig-init-") as folder:
        document["cameras"] = _name_cameras(document["cameras"], looking, session, Path(folder), technician)
        if looking.led_safety:
            document["leds"] = _confirm_leds(template.leds, session, technician)
    return parse_rig(document)


def _assign_ports(document: dict[str, Any], ports: Sequence[Path], technician: Technician) -> None:
    technician.tell(f"Asking {len(ports)} serial ports what they are.")
    boxes, imus, failures = discovery.identify(ports)
    if len(boxes) != 1:
        advice = (
            f"Found {len(boxes)} trigger boxes. Plug in one, run `gazerigd flash PORT`, or name its --port."
        )
        raise GazerigError("\n  ".join([advice, *failures]))
    technician.tell(f"Trigger box: {boxes[0]}")
    document["trigger_box"] = {"port": str(boxes[0])}
    left = [str(port) for port in imus]
    for key, place in (("imu", "head"), ("platform_imu", "motion platform")):
        if not left:
            document[key] = None
            continue
        port = (
            left[0] if len(left) == 1 else technician.choose(f"Which IMU is on the {place}?", left, left[0])
        )
        left.remove(port)
        technician.tell(f"IMU on the {place}: {imus[Path(port)]} on {port}")
        wired = technician.confirm("Is the box's D11 wired to its SyncIn?")
        document[key] = (document[key] or {}) | {"port": port, "sync_wired": wired}


def _ask_ratings(document: dict[str, Any], technician: Technician) -> dict[str, float] | None:
    while document["leds"] and technician.confirm(
        "The LEDs stay dark without their ratings. Enter them now?"
    ):
        ratings = {key: technician.number(question) for key, question in _RATINGS.items()}
        try:
            rig = parse_rig(document | {"led_safety": ratings}, "those ratings")
            objection = rules.objection(rig, rules.initial(rig))
        except GazerigError as error:
            objection = str(error)
        if objection is None:
            return ratings
        technician.tell(objection)
    return None


def _views(session: Trial, leds: tuple[int, ...]) -> dict[str, Image]:
    session.call(SetLeds((leds,)))
    (bundle,) = session.bundles(1, lambda bundle: bundle.leds == leds and not bundle.absent)
    return {name: FrameReader().copy(frame) for name, frame in bundle.frames.items()}


def _name_cameras(
    places: list[dict[str, Any]], looking: Rig, session: Trial, folder: Path, technician: Technician
) -> list[dict[str, Any]]:
    free = {place["name"]: place for place in places}
    named = {}
    for camera in looking.cameras:
        pixels = _views(session, rules.initial(looking).led_patterns[0])[camera.name]
        cv2.imwrite(str(path := folder / f"{camera.name}.png"), pixels)
        technician.show(pixels, path)
        name = technician.choose(
            f"Which camera is this, serial {camera.serial}?", list(free), next(iter(free))
        )
        named[name] = free.pop(name) | {"serial": camera.serial}
    return [named[place["name"]] for place in places if place["name"] in named]


def _confirm_leds(leds: Sequence[Led], session: Trial, technician: Technician) -> list[dict[str, Any]]:
    """Nobody can see 850 nm, so the cameras say whether a channel lights, and a phone's camera says where."""

    def brightness(lit: tuple[int, ...]) -> Vector:
        return np.array([view.mean() for view in _views(session, lit).values()])

    free = {str(number): led for number, led in enumerate(leds, 1)}
    technician.tell("Each channel will now be lit alone. A phone's front camera shows which LED it is:")
    for number, led in free.items():
        technician.tell("  {}: at x {:g}, y {:g}, z {:g} mm".format(number, *led.position_mm))
    wired = []
    for number, led in list(free.items()):
        dark = brightness(())
        gained = float((brightness((led.channel,)) - dark).max())
        lit = gained > _LIT_GREY_LEVELS
        technician.tell(
            f"Channel {led.channel} adds {gained:.1f} grey levels{'' if lit else ': check its wiring'}."
        )
        default = number if lit and number in free else "none"
        answer = technician.choose("Which LED is lit?", [*free, "none"], default)
        if answer != "none":
            wired.append({"channel": led.channel, "position_mm": free.pop(answer).position_mm})
    return wired
