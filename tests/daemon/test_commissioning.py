import pytest

from gazerig_daemon.commissioning.host_checks import check_host
from gazerig_protocol.rigfile import load_rig
from support.rigs import tiny_live_rig


@pytest.fixture(scope="module")
def sim():
    with tiny_live_rig(daemon=False) as rig:
        yield rig


def write(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"{text}\n")


def plug(root, controller, name, vendor, speed=5000):
    bus, _, number = name.partition("-")
    device = root / f"sys/devices/pci/{controller}/usb{bus}/{name}"
    for key, value in {"idVendor": vendor, "speed": speed, "busnum": bus, "devnum": number}.items():
        write(device / key, value)
    (root / "sys/bus/usb/devices").mkdir(parents=True, exist_ok=True)
    (root / "sys/bus/usb/devices" / name).symlink_to(device)


def test_doctor_gives_the_fix_for_each_fault_of_the_host(tmp_path, reference_rig):
    for controller, name, speed in (("A", "2-1", 5000), ("A", "2-2", 5000), ("B", "3-1", 480)):
        plug(tmp_path, controller, name, "1e10", speed)
    plug(tmp_path, "B", "3-2", "2639")
    write(tmp_path / "sys/module/usbcore/parameters/usbfs_memory_mb", 16)
    write(tmp_path / "sys/bus/usb-serial/devices/ttyUSB0/latency_timer", 16)
    write(tmp_path / "dev/bus/usb/002/001")
    write(port := tmp_path / "dev/ttyUSB0")
    rig = reference_rig.model_copy(update={"imu": reference_rig.imu.model_copy(update={"port": str(port)})})
    fixes = {subject: fix for subject, _, fix in check_host(rig, True, tmp_path / "sys", tmp_path / "dev")}
    assert [subject for subject, fix in fixes.items() if not fix] == [
        "shared memory",
        "camera on USB 2-1",
        "USB controller B",
    ]
    for subject, advice in {
        "usbfs memory": "usbcore.usbfs_memory_mb=1000",
        "camera on USB 2-2": "usermod",
        "camera on USB 3-1": "USB 3 port",
        "USB controller A": "45 Hz",
        "IMU on USB 3-2": "modprobe xsens_mt",
        "imu port": "echo 1 | sudo tee",
        "trigger_box port": "/dev/serial/by-id",
    }.items():
        assert advice in fixes[subject]


def test_doctor_measures_the_devices(sim):
    sim.inject("cut_sync", "imu", 3600)
    done = sim.run("gazerigd", "doctor")
    assert done.returncode == 1 and "FAULT head IMU sync markers: 0.0 a second" in done.stdout
    assert done.stdout.count("through the exposure: its end") == 3 and "ok    head IMU rate" in done.stdout


def test_init_writes_what_the_technician_saw_and_never_overwrites(sim, tmp_path):
    ratings = ["y", "0.3", "1", "850"]
    answers = ["y", *ratings, "100", *ratings, "300", "right", "middle", "left", "2", "1", *"34567", "none"]
    done = sim.run("gazerigd", "init", tmp_path / "rig.yaml", typed="\n".join(answers) + "\n")
    assert done.returncode == 0 and "stuck on" in done.stdout
    rig = load_rig(tmp_path / "rig.yaml")
    assert [camera.serial for camera in rig.cameras] == ["17000003", "17000002", "17000001"]
    assert len(rig.leds) == 7 and rig.leds[0].position_mm == sim.rig.leds[1].position_mm
    assert (rig.geometry, rig.led_safety.closest_distance_mm, rig.imu.port) == (
        "drawn",
        300,
        sim.rig.imu.port,
    )
    assert "never overwritten" in sim.run("gazerigd", "init", tmp_path / "rig.yaml").stderr
