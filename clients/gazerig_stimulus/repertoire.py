"""Which script each of the stimulus process's commands plays."""

from typing import Any

from gazerig_protocol.messages.acquisition import Describe
from gazerig_protocol.messages.acuity import CollectLooks, RunAcuity
from gazerig_protocol.messages.base import Command
from gazerig_protocol.messages.stimulus import Identify, MeasureLag, RunTargets
from gazerig_protocol.rig import Rig
from gazerig_protocol.rigfile import parse_rig
from gazerig_stimulus import calibration
from gazerig_stimulus.acuity.looks import collect_looks
from gazerig_stimulus.acuity.session import run_acuity
from gazerig_stimulus.collection import run_targets
from gazerig_stimulus.display import Mode
from gazerig_stimulus.photodiode import measure_lag
from gazerig_stimulus.script import Script, StimulusError, View, ask, show


def script_for(command: Command[Any], rig: Rig, mode: Mode) -> Script[Any]:
    if isinstance(command, Identify):
        yield from show(View("identify", background=0.2, labels=True), command.seconds)
        return None
    running = parse_rig((yield from ask(Describe())).rig)
    if (running.screens, running.photodiode) != (rig.screens, rig.photodiode):
        raise StimulusError("The rig file's screens have changed. Restart `gazerig stimulus serve`.")
    match command:
        case RunTargets():
            return (yield from run_targets(rig, command))
        case RunAcuity():
            return (yield from run_acuity(rig, command, true_pixels=mode == "screens"))
        case CollectLooks():
            return (yield from collect_looks(rig, command))
        case MeasureLag(flips) if rig.photodiode:
            return (yield from measure_lag(flips))
        case MeasureLag():
            raise StimulusError("The rig file has no `photodiode` section. Add one: see docs/rig-file.md.")
    assert isinstance(command, calibration.Order)
    return (yield from calibration.carry_out(command, rig, rig))
