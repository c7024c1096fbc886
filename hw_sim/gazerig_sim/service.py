"""The simulator's process."""

import logging
import sys
import threading
from contextlib import ExitStack
from pathlib import Path

import cv2

from gazerig_protocol.bus import Publisher, Subscriber
from gazerig_protocol.commands import CommandServer
from gazerig_protocol.errors import GazerigError
from gazerig_protocol.messages.acuity import Drawn
from gazerig_protocol.messages.sim import DescribeSim, Inject
from gazerig_protocol.messages.stimulus import Stimulus
from gazerig_protocol.rig import Rig
from gazerig_protocol.rigfile import dump_rig
from gazerig_protocol.runtime import Runtime
from gazerig_protocol.wire import xbus
from gazerig_sim.faults import inject
from gazerig_sim.room import Options, Room

log = logging.getLogger(__name__)

RIG_FILE = "sim.yaml"
_MAX_CAPTURE_BYTES = 64 << 20
_ATTEND_EVERY_S = 0.01


def serve(rig: Rig, runtime: Runtime, options: Options, stop: threading.Event) -> None:
    cv2.setNumThreads(1)
    sys.setswitchinterval(0.0005)  # The devices' loop must not wait 5 ms for the renderer to yield.
    with ExitStack() as resources:
        publisher = resources.enter_context(Publisher(runtime, "sim"))
        stimuli = resources.enter_context(Subscriber[Stimulus | Drawn](runtime, Stimulus, Drawn))
        room = resources.enter_context(Room(rig, runtime, options, publisher.publish))
        rig_file = runtime.folder / RIG_FILE
        rig_file.write_text(dump_rig(room.installed_rig))
        resources.callback(rig_file.unlink, missing_ok=True)
        runtime.share(rig_file)
        commands = resources.enter_context(CommandServer(runtime, "sim", (DescribeSim, Inject)))

        def attend() -> None:
            for stimulus in stimuli.drain():
                if isinstance(stimulus, Drawn):
                    room.scene.watch(stimulus)
                else:
                    room.show(stimulus)
            for request in commands.requests():
                try:
                    if isinstance(fault := request.command, Inject):
                        inject(room, fault.fault, fault.device, fault.seconds)
                        request.answer()
                    else:
                        request.answer(room.installed_rig.model_dump(mode="json"))
                except GazerigError as error:
                    request.refuse(str(error))
            room.agenda.after(_ATTEND_EVERY_S, attend)

        attend()
        log.info("The simulated rig %s is plugged in. Its rig file is %s", rig.name, rig_file)
        while not stop.is_set():
            room.agenda.turn()


def read_capture(path: Path) -> list[xbus.Packet]:
    try:
        with path.open("rb") as file:
            data = file.read(_MAX_CAPTURE_BYTES + 1)
    except OSError as error:
        raise GazerigError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    if len(data) > _MAX_CAPTURE_BYTES:
        raise GazerigError(f"{path} is over {_MAX_CAPTURE_BYTES >> 20} MiB. Replay a part of it.")
    packets = [packet for packet in xbus.Parser().feed(data, last=True) if packet.reading]
    if not packets:
        raise GazerigError(f"{path} holds no Xsens data messages. Give a raw capture or an .mtb log.")
    return packets
