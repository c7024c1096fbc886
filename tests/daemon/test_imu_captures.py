"""Real Xsens captures, against what others decoded from them."""

import csv
import io
import re
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from pytest import approx

from gazerig_daemon.imu.dump import dump
from gazerig_daemon.timing.imu_clock import ImuClock
from gazerig_protocol.errors import GazerigError
from gazerig_protocol.rig import Imu
from gazerig_protocol.wire import xbus

G700 = ["quat_100hz_stale_gap", "imu_gnss_nofix_100hz"]


def rows(path):
    dump(path, out := io.StringIO(), threading.Event())
    return list(csv.DictReader(out.getvalue().splitlines()))


def numbers(row, *columns):
    return [float(row[column]) for column in columns]


@pytest.mark.parametrize("name", G700)
def test_g700_against_the_vendors_library(shared_data, name):
    gazerigd = Path(sys.executable).with_name("gazerigd")
    printed = subprocess.check_output([gazerigd, "imu", shared_data / f"xsens/g700/{name}.bin"], text=True)
    assert printed.startswith("packet_counter,sample_time_fine,status,qw,qx,qy,qz,")
    expected = csv.DictReader((shared_data / f"xsens/g700/{name}.vendor.csv").read_text().splitlines())
    for ours, theirs in zip(csv.DictReader(printed.splitlines()), expected, strict=True):
        for column, text in theirs.items():
            limit = 1e-4 if column.endswith("deg") else 1e-7
            assert abs(float(ours[column]) - float(text)) < limit if text else ours[column] == ""


@pytest.mark.parametrize("name", ["float32", "float64", "fp1220", "fp1632", "quat_matrix"])
def test_g710_in_every_number_format(shared_data, name):
    columns = {
        "PacketCounter": ["packet_counter"],
        "SampleTimeFine": ["sample_time_fine"],
        "Quaternion": ["qw", "qx", "qy", "qz"],
        "EulerAngles": ["roll_deg", "pitch_deg", "yaw_deg"],
        "Acceleration": ["acc_x", "acc_y", "acc_z"],
        "RateOfTurn": ["gyr_x", "gyr_y", "gyr_z"],
    }
    messages = (shared_data / f"xsens/g710/{name}.decoded.txt").read_text().strip().split("\n\n")
    for row, message in zip(rows(shared_data / f"xsens/g710/{name}.bin"), messages, strict=True):
        items = dict(re.findall(r"^(\w+).*:\n((?:  .*\n?)+)", message, re.MULTILINE))
        for item in columns.keys() & items.keys():
            expected = [float(line.split(":")[-1]) for line in items[item].splitlines()]
            assert numbers(row, *columns[item]) == approx(expected, abs=1e-7)
        status = items.get("StatusWord") or items.get("StatusByte")
        assert row["status"] == (str(int(status, 2)) if status else "")
        assert bool(row["qw"]) == bool(items.keys() & {"Quaternion", "EulerAngles"})


def test_mti300_as_an_mtb_log_against_mt_manager(shared_data, tmp_path):
    page = (shared_data / "xsens/mti300/mtmanager_packets.md").read_text()
    cases = re.findall(r"## Raw Data\s+```(.*?)```\s+## Decoded Info\s+```(.*?)```", page, re.DOTALL)
    preamble = xbus.pack(0x0D, bytes(118)) + xbus.pack(0x91, bytes(1320))
    (tmp_path / "log.mtb").write_bytes(
        preamble + b"".join(xbus.pack(0x36, bytes.fromhex(raw)) for raw, _ in cases)
    )
    assert len(cases) == 6
    for row, (_, decoded) in zip(rows(tmp_path / "log.mtb"), cases, strict=True):
        expected = [float(value) for value in re.findall(r"\bq\d: +(\S+?)[,)]", decoded)[:4]]
        assert numbers(row, "qw", "qx", "qy", "qz") == approx(expected, abs=1e-8)
        assert (
            f"2 bytes, {row['packet_counter']})" in decoded
            and f"4 bytes, {row['sample_time_fine']})" in decoded
        )


def test_a_text_export_is_refused_by_name(shared_data):
    with pytest.raises(GazerigError, match="text exports"):
        rows(shared_data / "xsens/g700/at_rest_60s.export.txt")


@pytest.mark.parametrize(("name", "inertial"), [(G700[0], 8015), (G700[1], 4746)])
def test_stale_samples_and_satellite_messages_do_not_bend_the_clock(shared_data, name, inertial):
    packets = xbus.Parser().feed((shared_data / f"xsens/g700/{name}.bin").read_bytes(), last=True)
    clock, arrival_ns, delays_ns = ImuClock(Imu(port="", filter_delay_us=0, output_delay_us=0)), 10**12, []
    for packet in packets:
        arrival_ns += 10_000_000 * bool(packet.reading.quaternion)
        for t_ns, _, missed in clock.stamp([packet.reading], arrival_ns):
            assert not missed
            delays_ns.append(arrival_ns - t_ns)
    assert len(delays_ns) == inertial and max(map(abs, delays_ns)) < 200_000
