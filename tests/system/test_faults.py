"""One of each kind of fault. The chaos benchmark throws two hundred."""

import psutil
import pytest

import gazerig
from gazerig_protocol.messages.acquisition import Bundle
from support.chaos import FAULTS, Chaos
from support.rigs import tiny_live_rig

ONE_OF_EACH = [
    (fault, device, *rest)
    for fault, devices, *rest in FAULTS
    for device in {device.partition(":")[0]: device for device in devices}.values()
]


@pytest.fixture(scope="module")
def chaos():
    with tiny_live_rig(rate_hz=60) as rig, Chaos(rig) as chaos:
        yield chaos


@pytest.mark.parametrize(("fault", "device", "seconds", "announced"), ONE_OF_EACH)
def test_the_rig_recovers_by_itself_and_never_mismatches(chaos, fault, device, seconds, announced):
    recovery_s, complaints = chaos.strike(fault, device, seconds, announced)
    assert recovery_s is not None and not complaints
    assert chaos.frames and (chaos.mismatched, chaos.skipped) == (0, 0)


@pytest.mark.parametrize(
    ("mishap", "reason"),
    [
        ("miss", "missed_trigger"),
        ("lose", "lost_in_transfer"),
        ("incomplete", "incomplete"),
        ("zero_stamp", "bad_stamp"),
        ("repeat_stamp", "bad_stamp"),
    ],
)
def test_a_lost_frame_names_its_stage(chaos, mishap, reason):
    with gazerig.connect() as rig:
        bundles, before = rig.messages(Bundle), rig.health().lost.get(reason, 0)
        next(bundles)
        chaos.rig.inject(mishap, "camera:middle")
        assert next(bundle.absent for bundle in bundles if bundle.absent) == {"middle": reason}
        assert rig.health().lost[reason] == before + 1


def test_recoveries_leak_no_process_or_descriptor(chaos):
    daemon = psutil.Process(chaos.rig.daemon.pid)
    before = daemon.num_fds()
    for device in ("camera:left", "box") * 2:
        assert chaos.strike("unplug", device, 0.2, True)[0] is not None
    assert len(daemon.children()) == 3 and daemon.num_fds() <= before + 2
