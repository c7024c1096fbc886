"""The simulated room: a subject, and the devices wired to each other as on the real rig."""

import random
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from msgspec.structs import replace

from gazerig_protocol.bus import Closeable
from gazerig_protocol.messages.base import Message, Quaternion
from gazerig_protocol.messages.stimulus import Stimulus
from gazerig_protocol.quaternion import multiply
from gazerig_protocol.rig import Imu as ImuSpec
from gazerig_protocol.rig import LedSafety, Rig, Sdk, TriggerBox
from gazerig_protocol.runtime import Runtime
from gazerig_protocol.wire import box as box_wire
from gazerig_protocol.wire import xbus
from gazerig_sim.agenda import RealTimeAgenda
from gazerig_sim.darkroom import Darkroom, Print, windowed
from gazerig_sim.devices.box import Box, Flash, Wires
from gazerig_sim.devices.camera import Camera
from gazerig_sim.devices.imu import Imu, StoredSettings
from gazerig_sim.devices.imu_sensor import ImuSensor, platform_orientation
from gazerig_sim.infant import Infant, InfantScene
from gazerig_sim.infant.vision import Panels
from gazerig_sim.scene import Moment, Scene
from gazerig_sim.serial_line import SerialLine
from gazerig_sim.usb import Buffers, Usb, UsbCamera

_STAND_INS = Sdk(pyspin="gazerig_sim.standins.PySpin", xsensdeviceapi="gazerig_sim.standins.xsensdeviceapi")
_LEDS = LedSafety(radiant_intensity_w_sr=0.3, emitter_area_mm2=1, wavelength_nm=850, closest_distance_mm=300)
_BOOTLOADER_S = 0.5
_PRESS_LASTS_S, _PRESS_AGAIN_S = 0.06, 2.0
DISPLAY_LAG_NS, _MISSED_FLIP_SHARE = 24_000_000, 0.03
_MIN_DELIVERY_NS, _DELIVERY_JITTER_NS, _MAX_DELIVERY_NS = 10_000_000, 500_000, 30_000_000


@dataclass(frozen=True)
class Options:
    seed: int = 0
    loop_frames: int = 0  #: Render this many frames at the start and play them in a loop.
    imu_capture: Sequence[xbus.Packet] = ()
    watermark: bool = False
    infant: Infant | None = None  #: Sits in place of the seed's adult.


class Room(Closeable):
    def __init__(
        self, rig: Rig, runtime: Runtime, options: Options, publish: Callable[[Message], None]
    ) -> None:
        super().__init__()
        panels = Panels(rig, options.seed)
        self.scene = InfantScene(rig, options.infant, panels) if options.infant else Scene(rig, options.seed)
        rig = panels.measured(rig)
        self._rig = rig
        self._shown: Stimulus | None = None
        self._runtime = runtime
        self._publish = publish
        self._rng = rng = random.Random(options.seed)
        self._period_ns = round(1e9 / rig.acquisition.rate_hz)
        self.cameras = {spec.name: UsbCamera(Camera(spec, rng, time.monotonic_ns())) for spec in rig.cameras}
        self._loop = self._render_ahead(options.loop_frames)
        self.agenda = agenda = RealTimeAgenda()
        self._resources.enter_context(Usb(agenda, runtime, self.cameras.values()))
        self._darkroom = self._resources.enter_context(Darkroom(options.watermark))
        self.lines: dict[str, SerialLine] = {}
        self.imus: dict[str, Imu] = {}
        self.cut_sync_wires: set[str] = set()
        if rig.imu:
            self._add_imu("imu", rig.imu, self._head_in_world, options.imu_capture)
        if rig.platform_imu:
            self._add_imu("platform_imu", rig.platform_imu, platform_orientation, ())
        line = self._add_line("box")
        self.box = Box(agenda, rng, Wires(line.send, self._pulse, self._sync))
        line.baud, line.on_bytes, line.on_open = lambda: box_wire.BAUD, self.box.receive, self.reset_box
        agenda.on_stall = self.box.excuse
        self.box.power_on()

    @property
    def installed_rig(self) -> Rig:
        """The rig file that a technician would have written for this room, after measuring it."""
        ports = {name: str(line.path) for name, line in self.lines.items()}
        imus = {name: getattr(self._rig, name).model_copy(update={"port": ports[name]}) for name in self.imus}
        return self._rig.model_copy(
            update={
                **imus,
                "trigger_box": TriggerBox(port=ports["box"]),
                "sdk": _STAND_INS,
                "geometry": "measured",
                "led_safety": self._rig.led_safety or _LEDS,
            }
        )

    def show(self, stimulus: Stimulus) -> None:
        """The subject sees it and may press the button, and the photodiode sees its patch."""
        self._shown = stimulus
        if press_ns := self.scene.show(stimulus):
            self.agenda.at(press_ns, partial(self._press, stimulus))
        if stimulus.patch is not None and (diode := self._rig.photodiode):
            late = self._rng.random() < _MISSED_FLIP_SHARE
            lit_ns = (
                stimulus.t_ns + DISPLAY_LAG_NS + late * round(1e9 / self._rig.screen(diode.screen).refresh_hz)
            )
            self.agenda.at(lit_ns, partial(self.box.set_input, box_wire.Line.PHOTODIODE, stimulus.patch))

    def _press(self, stimulus: Stimulus) -> None:
        """Again and again, as people do, until the target goes."""
        if stimulus is self._shown:
            self.box.set_input(box_wire.Line.BUTTON, True)
            self.agenda.after(_PRESS_LASTS_S, partial(self.box.set_input, box_wire.Line.BUTTON, False))
            self.agenda.after(_PRESS_AGAIN_S, partial(self._press, stimulus))

    def reset_box(self) -> None:
        """As an Uno does when its port is opened."""
        self.box.power_off()
        self.agenda.after(_BOOTLOADER_S, self.box.power_on)

    def _add_line(self, name: str) -> SerialLine:
        self.lines[name] = line = SerialLine(self.agenda, self._rng, self._runtime, f"sim.{name}")
        line.plug()
        self._resources.callback(line.unplug)
        return line

    def _add_imu(
        self, name: str, spec: ImuSpec, carrier: Callable[[int], Quaternion], capture: Sequence[xbus.Packet]
    ) -> None:
        line, sensor = self._add_line(name), ImuSensor(self._rng, spec.mount, carrier)
        self.imus[name] = imu = Imu(
            self.agenda, self._rng, sensor, StoredSettings(spec.baud), line.send, capture
        )
        line.baud, line.on_bytes = lambda: imu.baud, imu.receive
        imu.power_on(booted=True)

    def _render_ahead(self, loop_frames: int) -> list[Moment]:
        """The loop's pictures; or else one to throw away, so that nothing compiles under a live trigger."""
        acquisition, leds = self._rig.acquisition, tuple(led.channel for led in self._rig.leds)
        for device in self.cameras.values():
            device.looped = Buffers(loop_frames, *device.camera.spec.size_px[::-1]) if loop_frames else None
        moments, start_ns = [], time.monotonic_ns()
        for index in range(max(loop_frames, 1)):
            moments.append(moment := self.scene.at(start_ns + index * self._period_ns))
            for name, device in self.cameras.items():
                shape = device.camera.spec.size_px[::-1]
                out = device.looped.pictures[index] if device.looped else np.empty(shape, np.uint8)
                self.scene.render(moment, name, leds, acquisition.exposure_us, acquisition.gain_db, out)
        return moments[:loop_frames]

    def _loop_index(self, t_ns: int) -> int:
        return t_ns // self._period_ns % len(self._loop)

    def _head_in_world(self, t_ns: int) -> Quaternion:
        head = (
            self._loop[self._loop_index(t_ns)].head_quaternion
            if self._loop
            else self.scene.head_orientation(t_ns)
        )
        return multiply(platform_orientation(t_ns), head) if self._rig.platform_imu else head

    def _sync(self, t_ns: int) -> None:
        for name, imu in self.imus.items():
            if name not in self.cut_sync_wires and getattr(self._rig, name).sync_wired:
                imu.sync_edge(t_ns)

    def _pulse(self, flash: Flash) -> None:
        middle_ns, leds = flash.t_ns + flash.flash_ns // 2, box_wire.CHANNELS[flash.leds]
        index = self._loop_index(middle_ns) if self._loop else 0
        moment = self._loop[index] if self._loop else self.scene.at(middle_ns)
        self._publish(replace(self.scene.truth(moment), t_ns=middle_ns))
        prints, due_ns = [], flash.t_ns + _MIN_DELIVERY_NS
        for name, device in self.cameras.items():
            camera, stream = device.camera, device.stream
            if stream is None or flash.t_ns < device.silent_until_ns:
                continue
            for exposure in camera.trigger(flash):
                buffer = None if exposure.fate == "lose" else stream.take_buffer()
                if buffer is None:
                    device.count("Lost")
                    continue
                device.count("Delivered" if exposure.fate == "whole" else "Incomplete")
                due_ns = max(due_ns, exposure.read_out_ns)
                if stream.buffers is device.looped:
                    prints.append(Print(stream, buffer, index, exposure, None))
                    continue
                lit_us = max(exposure.lit_share, 0.01) * camera.nodes["ExposureTime"]
                draw = partial(self.scene.render, moment, name, leds, lit_us, camera.nodes["Gain"])
                prints.append(
                    Print(stream, buffer, buffer, exposure, windowed(draw, camera.spec, camera.nodes))
                )
        jitter_ns = round(self._rng.expovariate(1 / _DELIVERY_JITTER_NS))
        self._darkroom.submit(min(due_ns + jitter_ns, flash.t_ns + _MAX_DELIVERY_NS), prints)
