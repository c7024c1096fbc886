import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from scipy.spatial.transform import Rotation

from gazerig_daemon.timing.pose import HeadPose
from gazerig_protocol.rig import DIRECTIONS, Imu, Mount

MS = 1_000_000
Z_UP_FROM_Y_UP = Rotation.from_euler("x", 90, degrees=True)
MOUNTS = [Mount(x=x, z=z) for x in DIRECTIONS for z in DIRECTIONS if not np.dot(DIRECTIONS[x], DIRECTIONS[z])]

angles = st.tuples(st.floats(-170, 170), st.floats(-60, 60), st.floats(-60, 60))
headings = st.floats(-180, 180)


def turned(yaw_pitch_roll):
    return Rotation.from_euler("YXZ", yaw_pitch_roll, degrees=True)


def sensed(carrier, mount, heading_deg, askew=(0, 0, 0)):
    world = Rotation.from_euler("z", heading_deg, degrees=True) * Z_UP_FROM_Y_UP
    return tuple(
        np.roll((world * carrier * turned(askew) * Rotation.from_matrix(mount.rotation)).as_quat(), 1)
    )


def test_the_signs_are_the_subjects_own():
    """The sensor lies flat with x forward, so its own z turns left and its own y tips the nose down."""
    for axis, expected in (("z", (10, 0, 0)), ("y", (0, -10, 0)), ("x", (0, 0, -10))):
        pose = HeadPose(Imu(port=""), None)
        pose.head.add(0, (1, 0, 0, 0))
        pose.zero(0)
        pose.head.add(MS, tuple(np.roll(Rotation.from_euler(axis, 10, degrees=True).as_quat(), 1)))
        now = pose.at(MS)
        assert (now.yaw_deg, now.pitch_deg, now.roll_deg) == approx(expected, abs=1e-9)


@given(st.sampled_from(MOUNTS), headings, angles, st.tuples(st.just(0), st.floats(-15, 15), st.just(0)))
def test_zeroing_removes_heading_mount_and_a_tilted_strap(mount, heading_deg, head, askew):
    pose = HeadPose(Imu(port="", mount=mount), None)
    pose.head.add(0, sensed(Rotation.identity(), mount, heading_deg, askew))
    assert pose.zero(0).quaternion == approx((1, 0, 0, 0), abs=1e-9)
    pose.head.add(MS, sensed(turned(head), mount, heading_deg, askew))
    now = pose.at(MS)
    assert (now.yaw_deg, now.pitch_deg, now.roll_deg, now.zeroed_ns) == approx((*head, 0), abs=1e-6)


@given(st.sampled_from(MOUNTS), headings, headings, angles, angles)
def test_a_second_imu_takes_out_the_platforms_motion(mount, head_heading, platform_heading, platform, head):
    pose = HeadPose(Imu(port=""), Imu(port="", mount=mount))
    for t_ns, rig, in_rig in (
        (0, turned((20, 5, -8)), Rotation.identity()),
        (MS, turned(platform), turned(head)),
    ):
        pose.platform.add(t_ns, sensed(rig, mount, platform_heading))
        pose.head.add(t_ns, sensed(rig * in_rig, Mount(), head_heading))
        now = pose.at(t_ns) if t_ns else pose.zero(0)
    assert (now.yaw_deg, now.pitch_deg, now.roll_deg) == approx(head, abs=1e-6)
    assert now.relative_to == "platform"


@pytest.mark.parametrize(("gap_ms", "yaw_deg"), [(10, approx(1, abs=1e-3)), (100, None)])
def test_a_pose_is_interpolated_but_never_across_a_gap(gap_ms, yaw_deg):
    pose = HeadPose(Imu(port=""), None)
    pose.head.add(0, sensed(Rotation.identity(), Mount(), 0))
    pose.zero(0)
    pose.head.add(gap_ms * MS, sensed(turned((4, 0, 0)), Mount(), 0))
    between = pose.at(gap_ms * MS // 4)
    assert (between and between.yaw_deg) == yaw_deg
    assert pose.at(gap_ms * MS + 1) is None
