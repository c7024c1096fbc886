"""The simulated devices misbehave as the real ones are known to, so that a careless driver would fail."""

import random

import pytest

from gazerig_protocol.rig import Mount
from gazerig_protocol.wire import mtdata, xbus
from gazerig_protocol.wire.xbus import Mid
from gazerig_sim.agenda import Agenda
from gazerig_sim.devices.box import Flash
from gazerig_sim.devices.camera import Camera
from gazerig_sim.devices.imu import Imu, StoredSettings
from gazerig_sim.devices.imu_sensor import ImuSensor

MS = 1_000_000
RIGHT = {
    "TriggerMode": "On",
    "TriggerSource": "Line0",
    "TriggerActivation": "RisingEdge",
    "TriggerOverlap": "ReadOut",
}


@pytest.fixture
def camera(reference_rig):
    def camera(primed=True, **changes):
        device = Camera(reference_rig.cameras[0], random.Random(0), 0)
        settings = {
            **RIGHT,
            "ExposureAuto": "Off",
            "ExposureTime": 2000,
            "DeviceLinkThroughputLimit": 384_384_000,
        }
        for name, value in (settings | changes).items():
            device.nodes.device[name].write(name, value)
        device.begin()
        if primed:
            train(device, 5, start_ns=-1000 * MS)
        return device

    return camera


def train(camera, count, period_ns=11_111_111, trigger_ns=500_000, start_ns=MS):
    return [camera.trigger(Flash(start_ns + n * period_ns, trigger_ns, 2 * MS, 255)) for n in range(count)]


def test_the_first_triggers_yield_no_frame(camera):
    device = camera(primed=False)
    assert [len(frames) for frames in train(device, 7)] == [0, 0, 0, 0, 0, 1, 1]
    device.begin()
    assert [len(frames) for frames in train(device, 3, start_ns=1000 * MS)] == [0, 0, 1]


def test_a_missed_trigger_leaves_no_gap_in_the_ids(camera):
    device = camera()
    ((before,),) = train(device, 1)
    device.mishaps["miss"] += 1
    missed, (after,) = train(device, 2, start_ns=100 * MS)
    assert not missed and after.frame_id == before.frame_id + 1


def test_without_overlap_triggers_vanish_during_readout(camera):
    assert sum(map(len, train(camera(TriggerOverlap="Off"), 90))) == 45
    assert sum(map(len, train(camera(), 90))) == 90


def test_a_trigger_that_outlasts_the_exposure_fires_again(camera):
    assert len(train(camera(), 1, trigger_ns=3 * MS)[0]) == 2


def test_lag_at_the_top_rate_drains_slowly_and_darkens_the_frames(camera):
    device = camera()
    device.mishaps["late"] += 1
    lit = [frame.lit_share for (frame,) in train(device, 200)]
    assert lit[0] == pytest.approx(0.75, abs=0.01) and lit[20] < 0.9 and lit[-1] > 0.99


def test_the_link_limit_ships_too_low_for_90_hz(camera):
    assert 1e9 / camera(DeviceLinkThroughputLimit=350_592_000).nodes.readout_ns == pytest.approx(
        83.6, abs=0.05
    )


class ImuBench:
    def __init__(self, stored):
        self.agenda, self.said, parser, rng = Agenda(0), [], xbus.Parser(), random.Random(0)
        sensor = ImuSensor(rng, Mount(), lambda t_ns: (1, 0, 0, 0))
        self.imu = Imu(self.agenda, rng, sensor, stored, lambda data: self.said.extend(parser.feed(data)))
        self.imu.power_on()

    def run(self, seconds):
        self.said.clear()
        self.agenda.run_until(self.agenda.now_ns + round(seconds * 1e9))
        return self.said

    def ask(self, mid, payload=b""):
        self.imu.receive(xbus.pack(mid, payload))
        return self.said[-1]


def test_the_imu_boots_into_measuring_and_answers_the_vendors_dialogue():
    bench = ImuBench(StoredSettings())
    assert [packet.mid for packet in bench.run(2)[:4]] == [Mid.WAKE_UP, 0x0D, 0x91, Mid.DATA]
    for mid in bytes.fromhex("30 00 1C 1E 12 30 02 0C 12 C0 62 1C"):
        assert bench.ask(mid).mid == mid + 1
    assert bench.ask(Mid.OUTPUT_CONFIGURATION, bytes.fromhex("2010003C")).payload == bytes.fromhex("20100032")


def test_yaw_drifts_a_degree_a_minute_and_tilt_does_not():
    bench = ImuBench(StoredSettings())
    bench.run(3)
    first, *_, last = (mtdata.euler_deg(packet.reading.quaternion) for packet in bench.run(60))
    assert [abs(b - a) for a, b in zip(first, last, strict=True)] == pytest.approx([0, 0, 1], abs=0.01)


def test_settings_that_a_previous_user_left_can_silence_or_flood_the_imu():
    send_latest = ImuBench(StoredSettings(sync=xbus.SYNC_SETTING.pack(8, 2, 1, 0, 0, 0, 0, 0)))
    assert Mid.DATA not in [packet.mid for packet in send_latest.run(3)]
    flooded = ImuBench(StoredSettings(outputs=dict.fromkeys([0x2010, 0x4020, 0x8020], 400)))
    assert flooded.run(3)[-1][:2] == (Mid.ERROR, b"\x29")
