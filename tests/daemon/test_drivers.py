"""The real drivers against the simulated devices, with no daemon around them."""

import threading
import time
from contextlib import closing

import pytest
from msgspec.structs import replace

from gazerig_daemon.box.port import BoxPort
from gazerig_daemon.camera.nodes import Nodes
from gazerig_daemon.camera.spinnaker import find_cameras, use_camera
from gazerig_daemon.camera.station import setup_of
from gazerig_daemon.errors import DeviceError, Misconfigured
from gazerig_daemon.imu.driver import open_imu
from gazerig_sim.standins import PySpin
from support.rigs import eventually, tiny_live_rig

SDK = PySpin.__name__


@pytest.fixture(scope="module")
def sim():
    with tiny_live_rig(daemon=False) as rig:
        yield rig


@pytest.fixture
def setup(sim):
    return setup_of(sim.rig.cameras[1], SDK)


@pytest.fixture(params=["xbus", "xsensdeviceapi"])
def connect(request, sim):
    def connect(**changes):
        imu = sim.rig.imu.model_copy(update={"driver": request.param, **changes})
        return closing(open_imu(imu, sim.rig.sdk, threading.Event()))

    return connect


def readings(driver, count):
    got = []
    eventually(lambda: got.extend(r for batch, _ in driver.read() for r in batch) or len(got) >= count)
    return got[:count]


def until_it_connects(connect):
    """As the daemon does, since the device may be booting."""
    for _ in range(10):
        try:
            return connect()
        except DeviceError:
            time.sleep(0.5)
    return connect()


def test_cameras_are_found_by_serial(sim):
    assert [camera.serial for camera in find_cameras(SDK)[1]] == ["17000001", "17000002", "17000003"]
    with pytest.raises(DeviceError, match=r"serial 42 \(found: 17000001, "):
        use_camera(SDK, "42", print)


def test_a_missing_sdk_names_its_source():
    with pytest.raises(Misconfigured, match="Spinnaker SDK"):
        find_cameras("no_such_sdk")


def test_a_region_moves_from_wherever_the_last_program_left_it(setup):
    rates_hz = []

    def start_with(offset_px, size_px):
        def work(camera):
            rates_hz.append(camera.start(replace(setup, offset_px=offset_px, size_px=size_px)).max_rate_hz)
            assert [camera._nodes.whole(n) for n in ("OffsetX", "OffsetY", "Width", "Height")] == [
                *offset_px,
                *size_px,
            ]
            assert camera._nodes.choice("TriggerOverlap") == "ReadOut"
            assert camera.expose(2000, 9.830001) == pytest.approx((1998.7, 9.83), abs=0.02)
            assert not camera.grab(10, print)

        use_camera(SDK, setup.serial, work)

    start_with((96, 48), (32, 48))
    start_with((0, 0), (128, 96))
    assert rates_hz == pytest.approx([1e6 / (190 + 5.33 * rows) for rows in (48, 96)])


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"size_px": (100, 96)}, "Width goes from 32 to 128 in steps of 32"),
        ({"sensor_px": (64, 64)}, r"\[128, 96\]"),
    ],
)
def test_what_the_camera_cannot_do_is_refused_and_it_is_let_go(setup, changes, cause):
    with pytest.raises(Misconfigured, match=cause):
        use_camera(SDK, setup.serial, lambda camera: camera.start(replace(setup, **changes)))
    use_camera(SDK, setup.serial, lambda camera: camera.start(setup))


def test_a_cramped_or_slow_usb_and_a_newer_model(sim):
    setup, limits = setup_of(sim.rig.cameras[0], SDK), []
    sim.inject("usb2", "camera:left", 3600)
    sim.inject("newer_names", "camera:left")
    use_camera(SDK, setup.serial, lambda camera: limits.append(camera.start(setup)))
    assert "HighSpeed" in limits[0].description
    sim.inject("usbfs_full", "camera:left", 3600)
    with pytest.raises(DeviceError, match="usbfs has too little memory"):
        use_camera(SDK, setup.serial, lambda camera: camera.start(setup))


def test_a_camera_in_use_is_refused(setup):
    def work(camera):
        camera.start(setup)
        with pytest.raises(DeviceError, match=r"\[-1005\]. Another program"):
            use_camera(SDK, setup.serial, lambda second: second.start(setup))

    use_camera(SDK, setup.serial, work)


def test_the_stand_in_is_as_strict_as_the_sdk(sim):
    def fails(code):
        return pytest.raises(PySpin.SpinnakerException, match=rf"\[{code}\]$")

    sim.inject("unplug", "camera:right", 0.01)
    system = PySpin.System.GetInstance()
    eventually(lambda: system.GetCameras().GetSize() == 3)
    camera = system.GetCameras().GetBySerial("17000003")
    with fails(-1002):
        camera.GetNodeMap().GetNode("Width")
    camera.Init()
    nodes, node = Nodes(PySpin, camera.GetNodeMap()), camera.GetNodeMap().GetNode
    assert not any(map(nodes.has, ["AcquisitionFrameRateEnable", "GammaEnable", "TriggerOverlap"]))
    assert not PySpin.IsAvailable(PySpin.CFloatPtr(node("Width"))) and not hasattr(camera, "Width")
    with fails(-2006):
        PySpin.CFloatPtr(node("ExposureTime")).SetValue(1000.0)
    with fails(-2002):
        PySpin.CIntegerPtr(node("OffsetX")).SetValue(8)
    with pytest.raises(TypeError):
        PySpin.CIntegerPtr(node("Width")).SetValue(64.0)
    camera.BeginAcquisition()
    assert not nodes.can_set("Width")
    with fails(-1011):
        camera.GetNextImage(5)
    with fails(-1004):
        camera.DeInit()
    with fails(-1004):
        system.ReleaseInstance()
    sim.inject("unplug", "camera:right", 0.01)
    with fails(-1002):
        camera.GetNextImage(5000)
    with fails(-1002):
        camera.Init()


@pytest.mark.parametrize("rate_hz", [100, 400])
def test_an_imu_streams_at_the_rate_asked_for(connect, rate_hz):
    with connect(rate_hz=rate_hz) as driver:
        got = readings(driver, 30)
    assert "MTi-G-700" in driver.description
    assert (got[-1].sample_time_fine - got[0].sample_time_fine) % 864_000_000 == 29 * 10_000 // rate_hz
    assert got[0].quaternion is None and len(got[-1].quaternion) == 4
    assert sum(a * a for a in got[-1].acceleration_m_s2) == pytest.approx(9.81**2, rel=0.02)


def test_an_imu_fresh_from_the_factory_is_brought_to_our_baud_rate(sim, connect):
    sim.inject("factory_reset", "imu")
    with until_it_connects(connect) as driver:
        assert readings(driver, 5)[-1].rate_of_turn_rad_s


@pytest.mark.parametrize(
    ("changes", "cause"), [({"filter_profile": 39}, "filter profiles"), ({"baud": 115200}, "cannot carry")]
)
def test_what_the_imu_cannot_do_is_refused(connect, changes, cause):
    with pytest.raises(Misconfigured, match=cause):
        connect(**changes)


def test_a_missing_imu_names_its_port(connect):
    with pytest.raises(DeviceError, match="/no/such/port"):
        connect(port="/no/such/port")


def test_a_port_is_ours_alone(sim):
    with (
        closing(BoxPort(sim.rig.trigger_box.port, threading.Event())),
        pytest.raises(DeviceError, match="in use"),
    ):
        BoxPort(sim.rig.trigger_box.port, threading.Event())


def test_gazerigd_imu_prints_a_live_device(sim):
    process = sim.launch("gazerigd", "imu", sim.rig.imu.port, stdout=-1)
    lines = [process.stdout.readline().decode() for _ in range(10)]
    process.terminate()
    process.communicate()
    assert (
        lines[0].startswith("packet_counter,")
        and all(lines[-1].strip().split(","))
        and process.returncode == 0
    )


def test_an_imu_that_ignores_us_is_reset_though_it_babbles_and_its_port_vanishes(sim):
    sim.inject("stubborn", "imu")
    sim.inject("direct_usb", "imu", 3600)
    sim.inject("babble", "imu", 3600)
    with closing(until_it_connects(lambda: open_imu(sim.rig.imu, sim.rig.sdk, threading.Event()))) as driver:
        assert readings(driver, 5)[-1].quaternion
