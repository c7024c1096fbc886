"""Rays through spectacles, lids and cornea. Points are in the head's axes, from the eye's centre."""

import math
from typing import NamedTuple

import numpy as np

from gazerig_protocol.messages.base import Vec3
from gazerig_protocol.rig import Matrix
from gazerig_sim.scene.face import Picture
from gazerig_sim.scene.raster import inlined, kernel

CORNEAL_INDEX = 1.3375
SCLERA_MM = 12.0
LIDS_MM = (15.5, 13.8, 14.2)  #: Semi-axes of the lids' outer surface.
OPENING_MM = 13.75  #: Half the width between the lids' corners.
IRIS_TEXELS_PER_MM = 10
SKIN_TEXELS = 256  #: So that a byte indexes it, and wraps.
Axes = tuple[Vec3, Vec3, Vec3]


class Eyeball(NamedTuple):
    """One eye at one moment."""

    axes: Axes  #: The eye's x, y and z.
    apex: Vec3
    cornea: tuple[float, float, float, float]  #: a, b, c, d of a x^2 + 2 b x y + c y^2 + d z^2 = 2 z.
    iris_depth: float
    iris_radius: float
    pupil: Vec3  #: x, y and radius.
    harmonics: tuple[float, float, float, float]
    albedo: Vec3  #: Pupil, iris and sclera.
    nasal: float
    upper_lid: float
    lower_lid: float
    lens_centre: Vec3
    lens_normal: Vec3
    lens_power: float  #: Per millimetre.


@kernel
def dot(a: Vec3, b: Vec3) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@kernel
def along(start: Vec3, distance: float, direction: Vec3) -> Vec3:
    x, y, z = start
    return x + distance * direction[0], y + distance * direction[1], z + distance * direction[2]


@kernel
def unit(a: Vec3) -> Vec3:
    scale = 1 / math.sqrt(dot(a, a))
    return a[0] * scale, a[1] * scale, a[2] * scale


@kernel
def _into(axes: Axes, a: Vec3) -> Vec3:
    return dot(axes[0], a), dot(axes[1], a), dot(axes[2], a)


@kernel
def _out_of(axes: Axes, start: Vec3, a: Vec3) -> Vec3:
    return along(along(along(start, a[0], axes[0]), a[1], axes[1]), a[2], axes[2])


@kernel
def lid_edges(x: float, nasal: float, upper: float, lower: float) -> tuple[float, float]:
    """The heights of the upper and the lower lid's margin."""
    inward = x * nasal / OPENING_MM
    corner, arch = -0.9 - 0.9 * inward, 1 - inward * inward
    return corner + (upper + 0.9) * arch * (1 + 0.2 * inward), corner + (lower + 0.9) * arch * (
        1 - 0.15 * inward
    )


@inlined
def _lid_crossing(start: Vec3, ray: Vec3) -> tuple[bool, Vec3]:
    """Where a ray from outside meets the front of the lids' surface."""
    p = (start[0] / LIDS_MM[0], start[1] / LIDS_MM[1], start[2] / LIDS_MM[2])
    d = (ray[0] / LIDS_MM[0], ray[1] / LIDS_MM[1], ray[2] / LIDS_MM[2])
    a, b = dot(d, d), dot(p, d)
    root = b * b - a * (dot(p, p) - 1)
    point = along(start, (-b - math.sqrt(max(root, 0.0))) / a, ray)
    return (root > 0) & (point[2] < 0), point


@kernel
def _clearance(eye: Eyeball, point: Vec3, outward: Vec3) -> float:
    """By how much a ray leaving the eye clears the lids."""
    met, at = _lid_crossing(along(point, 50.0, outward), (-outward[0], -outward[1], -outward[2]))
    top, bottom = lid_edges(at[0], eye.nasal, eye.upper_lid, eye.lower_lid)
    return min(top - at[1], at[1] - bottom) if met and abs(at[0]) < OPENING_MM else -1.0


@kernel
def _toward(eye: Eyeball, point: Vec3, source: Vec3) -> Vec3:
    """The direction in which a point behind the spectacle lens sees a source."""
    offset = along(source, -1.0, eye.lens_centre)
    weight = 1 - eye.lens_power * max(dot(offset, eye.lens_normal), 0.0)
    return unit(along(offset, -weight, along(point, -1.0, eye.lens_centre)))


@kernel
def _apparent(eye: Eyeball, point: Vec3, camera: Vec3) -> Vec3:
    """A point on the straight part of the ray from `point` to the camera."""
    if eye.lens_power == 0:
        return point
    ray = _toward(eye, point, camera)
    gap = dot(along(eye.lens_centre, -1.0, point), eye.lens_normal)
    return along(point, gap / max(dot(ray, eye.lens_normal), 0.1), ray)


@kernel
def _corneal_point(eye: Eyeball, normal: Vec3) -> Vec3:
    """The point of the cornea with a given outward normal, both in the eye's axes."""
    a, b, c, d = eye.cornea
    x = (c * normal[0] - b * normal[1]) / (a * c - b * b)
    y = (a * normal[1] - b * normal[0]) / (a * c - b * b)
    bulge = x * normal[0] + y * normal[1]
    scale = 1 / math.sqrt(max(d * bulge + normal[2] * normal[2], 1e-9))
    return scale * x, scale * y, scale * scale * bulge / (1 - scale * normal[2])


@kernel
def find_glints(eye: Eyeball, camera: Vec3, leds: Matrix, out: Matrix) -> None:
    """For each LED: where its glint seems to be, the share that the lids let through, and 1 if corneal."""
    for n in range(len(leds)):
        led = (leds[n, 0], leds[n, 1], leds[n, 2])
        point, normal, local = eye.apex, eye.apex, eye.apex
        for _ in range(4):
            normal = unit(along(_toward(eye, point, camera), 1.0, _toward(eye, point, led)))
            local = _corneal_point(eye, _into(eye.axes, normal))
            point = _out_of(eye.axes, eye.apex, local)
        corneal = dot(normal, eye.axes[2]) < 0 and math.hypot(local[0], local[1]) < eye.iris_radius - 0.3
        if not corneal:
            point = along((0.0, 0.0, 0.0), SCLERA_MM, normal)
        clear = min(
            _clearance(eye, point, _toward(eye, point, camera)),
            _clearance(eye, point, _toward(eye, point, led)),
        )
        out[n, 0], out[n, 1], out[n, 2] = _apparent(eye, point, camera)
        out[n, 3], out[n, 4] = min(max(clear / 0.3, 0.0), 1.0), corneal


@kernel
def _ramp(value: float) -> float:
    return min(max(value + 0.5, 0.0), 1.0)


@inlined
def on_globe(eye: Eyeball, start: Vec3, ray: Vec3, sharpness: float) -> tuple[float, float, float, float]:
    """What a ray meets on the eyeball: an albedo, the share of the iris's texture to add, and where in that.

    `sharpness` is pixels to the millimetre. A ray that misses the cornea takes the same steps, to no effect.
    """
    p, v = _into(eye.axes, along(start, -1.0, eye.apex)), unit(_into(eye.axes, ray))
    a, b, c, d = eye.cornea
    slope = (a * p[0] + b * p[1], b * p[0] + c * p[1], d * p[2] - 1)
    bend = (a * v[0] + b * v[1], b * v[0] + c * v[1], d * v[2])
    half, level = dot(slope, v), dot(slope, p) - p[2]
    root = half * half - dot(bend, v) * level
    distance = level / max(math.sqrt(max(root, 0.0)) - half, 1e-6)
    hit = along(p, distance, v)
    limbus = _ramp((math.sqrt(hit[0] * hit[0] + 1.1 * hit[1] * hit[1]) - eye.iris_radius) / 0.8)
    white = limbus if min(root, -half) > 0 else 1.0
    normal = unit(along(slope, distance, bend))
    cos = -dot(normal, v)
    inner = along(v, cos - math.sqrt(CORNEAL_INDEX**2 - 1 + cos * cos), normal)
    on_iris = along(hit, (eye.iris_depth - hit[2]) / max(inner[2], 0.05), inner)
    x, y = on_iris[0] - eye.pupil[0], on_iris[1] - eye.pupil[1]
    radius = math.sqrt(x * x + y * y) + 1e-9
    x, y = x / radius, y / radius
    h = eye.harmonics
    lobes = (
        h[0] * (x * x - y * y) + h[1] * 2 * x * y + h[2] * x * (4 * x * x - 3) + h[3] * y * (3 - 4 * y * y)
    )
    beyond = radius - eye.pupil[2] * (1 + lobes)
    # The iris's pattern stretches with it: the texture's ring from 2 to 6 mm spans pupil to root.
    stretched = IRIS_TEXELS_PER_MM * (2 + 4 * min(max(beyond / (eye.iris_radius - eye.pupil[2]), 0.0), 1.0))
    tissue = (1 - white) * _ramp(beyond * sharpness * 0.7)
    plain = white * eye.albedo[2] + (1 - white - tissue) * eye.albedo[0]
    return plain, tissue * eye.albedo[1], stretched * x, stretched * y


@inlined
def _behind_lens(eye: Eyeball, camera: Vec3, ray: Vec3) -> tuple[Vec3, Vec3]:
    if eye.lens_power == 0:
        return camera, ray
    approach = dot(ray, eye.lens_normal)
    start = along(camera, dot(along(eye.lens_centre, -1.0, camera), eye.lens_normal) / approach, ray)
    return start, along(ray, eye.lens_power * approach, along(start, -1.0, eye.lens_centre))


@inlined
def _lids(eye: Eyeball, at: Vec3, sharpness: float) -> Vec3:
    """At a point of the lids' surface: the skin's tint, how open they are, and the light that gets in."""
    top, bottom = lid_edges(at[0], eye.nasal, eye.upper_lid, eye.lower_lid)
    above, below = at[1] - top, bottom - at[1]
    within = _ramp((OPENING_MM - abs(at[0])) * 0.7)
    fold = at[1] - 0.45 * top - 5.6 + 0.02 * at[0] * at[0]
    tint = 1 - 0.28 * max(1 - abs(fold) / 0.9, 0.0) * _ramp(-0.3 * at[2] - 0.6)
    tint *= 1 - within * 0.5 * max(1 - abs(above - 0.3) / 1.2, 0.0)  # Roots of the lashes.
    tint *= 1 + within * 0.12 * max(1 - abs(below - 0.5) / 0.6, 0.0)  # The wet lower margin.
    opening = _ramp(-max(above, below) * min(sharpness, 4.0)) * (abs(at[0]) < OPENING_MM)
    shadow = (1 - 0.4 * _ramp(above / 2.2 + 0.5)) * (1 - 0.2 * _ramp(below / 0.8 + 0.5))
    return tint, opening, shadow * (0.55 - 0.45 * at[2] / LIDS_MM[2])


@kernel
def trace_eye(
    eye: Eyeball,
    camera: Vec3,
    rays: Axes,
    sharpness: float,
    light: float,
    iris: Picture,
    skin: Picture,
    seen: Picture,
    picture: Picture,
) -> None:
    """Draw an eye and its lids over the plain skin in `picture`, wherever `seen` says that nothing hides it.

    `rays` holds the top-left pixel's ray, and its change with each column and each row.
    """
    (height, width), middle = picture.shape, len(iris) / 2
    # Each row is done in passes, so that the two with the sums have no branches, and run on vectors.
    xs, ys, zs, tints, openings, shades, plains, tissues, iris_xs, iris_ys = np.empty((10, width))
    for j in range(height):
        first = along(rays[0], float(j), rays[2])
        for i in range(width):
            start, ray = _behind_lens(eye, camera, along(first, float(i), rays[1]))
            met, at = _lid_crossing(start, ray)
            xs[i], ys[i], zs[i] = at
            tint, opening, shades[i] = _lids(eye, at, sharpness)
            tints[i], openings[i] = tint if met else 1.0, opening if met else 0.0
        left, right = width, 0
        for i in range(width):
            left = min(left, i if openings[i] > 0 else width)
            right = max(right, i + 1 if openings[i] > 0 else 0)
        for i in range(np.uint64(left), np.uint64(right)):
            _, ray = _behind_lens(eye, camera, along(first, float(i), rays[1]))
            at = xs[i], ys[i], zs[i]
            plains[i], tissues[i], iris_xs[i], iris_ys[i] = on_globe(eye, at, ray, sharpness)
        for i in range(width):
            pores = skin[np.uint8(np.int32(ys[i] * 7 + 4096)), np.uint8(np.int32(xs[i] * 7 + 4096))]
            level = picture[j, i] * pores * tints[i]
            if openings[i] > 0:
                albedo = plains[i] + tissues[i] * iris[int(middle + iris_ys[i]), int(middle + iris_xs[i])]
                albedo += _ramp(xs[i] * eye.nasal - 10.8) * (0.85 * pores - albedo)  # The caruncle.
                level += openings[i] * (light * shades[i] * albedo - level)
            picture[j, i] += seen[j, i] * (level - picture[j, i])
