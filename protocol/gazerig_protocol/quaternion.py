"""Unit quaternions as plain tuples (w, x, y, z): at one rotation a call, far quicker than arrays."""

import math
from collections.abc import Sequence

from gazerig_protocol.messages.base import Quaternion, Vec3

IDENTITY: Quaternion = (1.0, 0.0, 0.0, 0.0)


def multiply(a: Quaternion, b: Quaternion) -> Quaternion:
    """The rotation `b`, then `a`."""
    aw, ax, ay, az = a
    bw, bx, by, bz = b
    return (
        aw * bw - ax * bx - ay * by - az * bz,
        aw * bx + ax * bw + ay * bz - az * by,
        aw * by - ax * bz + ay * bw + az * bx,
        aw * bz + ax * by - ay * bx + az * bw,
    )


def inverse(q: Quaternion) -> Quaternion:
    return q[0], -q[1], -q[2], -q[3]


def rotate(q: Quaternion, vector: Vec3) -> Vec3:
    return multiply(multiply(q, (0.0, *vector)), inverse(q))[1:]


def about(axis: Vec3, angle_rad: float) -> Quaternion:
    sin = math.sin(angle_rad / 2)
    return math.cos(angle_rad / 2), axis[0] * sin, axis[1] * sin, axis[2] * sin


def normalised(w: float, x: float, y: float, z: float) -> Quaternion:
    norm = math.hypot(w, x, y, z)
    return w / norm, x / norm, y / norm, z / norm


def interpolate(a: Quaternion, b: Quaternion, share: float) -> Quaternion:
    """Along the shorter arc. Between samples 10 degrees apart this is within 0.002 degrees of slerp."""
    aw, ax, ay, az = a
    bw, bx, by, bz = b
    p, q = 1 - share, share if aw * bw + ax * bx + ay * by + az * bz >= 0 else -share
    return normalised(p * aw + q * bw, p * ax + q * bx, p * ay + q * by, p * az + q * bz)


def from_matrix(rows: Sequence[Sequence[float]]) -> Quaternion:
    (a, b, c), (d, e, f), (g, h, i) = rows
    multiples = (  # Each is the answer times one of its own terms; the largest is the best conditioned.
        (1 + a + e + i, h - f, c - g, d - b),
        (h - f, 1 + a - e - i, b + d, c + g),
        (c - g, b + d, 1 - a + e - i, f + h),
        (d - b, c + g, f + h, 1 - a - e + i),
    )
    return normalised(*multiples[max(range(4), key=lambda term: multiples[term][term])])
