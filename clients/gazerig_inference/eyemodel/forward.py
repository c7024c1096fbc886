"""What cameras see of an eye in a given state: the model that every fit inverts.

The cornea is a toric conicoid that mirrors the LEDs and refracts the pupil. The pupil is a nearly round
hole, off the optic axis, that moves as it dilates. The eye turns by Listing's law, behind a thin lens if
the person wears glasses. Everything is in the rig frame, in millimetres.
"""

import math
from typing import NamedTuple

import numpy as np

from gazerig_inference.eyemodel import anatomy as an
from gazerig_inference.eyemodel.vectors import carried, helper, inner, minus, normalised, plus, triple
from gazerig_protocol.messages.base import Vec3
from gazerig_protocol.rig import Matrix, Vector

# A state is the cornea's centre, the visual axis and the pupil's size. Then come two numbers for each
# view: how far the eye seems displaced there, since no rig is measured to a tenth of a pixel.
AZIMUTH, ELEVATION, PUPIL_RADIUS, SHIFTS = 3, 4, 5, 6
# A row of `views` is a camera and the pupil that it sees. Image points are undistorted, at unit depth.
POSITION, RIGHT, DOWN, FORWARD, FOCAL, PUPIL = 0, 3, 6, 9, 12, 13
# `expected` is what earlier bundles say: the cornea's centre, the pupil's radius and the direction of gaze,
# each followed by its standard error. Last comes that of the centre of rotation, in the first view's picture.
CENTRE_SD, RADIUS_THEN, RADIUS_SD, SIGHT_THEN, SIGHT_SD, PIVOT_SD = 3, 4, 5, 6, 9, 10
# A row of `marks` is a view, an LED or EDGE, an image point and its standard error in pixels.
EDGE = -1


def anywhere_near(centre_mm: Vector, sd_mm: float) -> Vector:
    """An `expected` that says nothing of the pupil or the gaze."""
    return np.array([*centre_mm.tolist(), sd_mm, an.USUAL_PUPIL_RADIUS_MM, 10.0, 0.0, 0.0, -1.0, 100.0, 1e3])


class Posed(NamedTuple):
    centre: Vec3
    right: Vec3
    up: Vec3
    axis: Vec3  #: The optic axis.
    sight: Vec3  #: The visual axis.
    radius: float
    curvature: tuple[float, float, float, float]  #: Along x, across x and y, along y, and in depth.
    lens: Vec3
    lens_normal: Vec3
    lens_power: float


@helper
def pose(state: Vector, traits: Vector, head: Matrix) -> Posed:
    """`head` holds the head's right, up and forward as rows."""
    level = math.cos(state[ELEVATION])
    sight = (level * math.sin(state[AZIMUTH]), math.sin(state[ELEVATION]), -level * math.cos(state[AZIMUTH]))
    head_right, head_up, ahead = triple(head, 0, 0), triple(head, 1, 0), triple(head, 2, 0)
    right, up = carried(head_right, ahead, sight), carried(head_up, ahead, sight)
    axis = normalised(plus(plus(sight, -traits[an.KAPPA_X], right), -traits[an.KAPPA_Y], up))
    centre, radius = (state[0], state[1], state[2]), traits[an.RADIUS]
    lens = plus(plus(centre, -an.PIVOT_MM, axis), an.LENS_MM, ahead)
    oval = traits[an.ASTIGMATISM_0]
    return Posed(
        centre,
        carried(right, sight, axis),
        carried(up, sight, axis),
        axis,
        sight,
        radius,
        (
            1 / radius + oval,
            traits[an.ASTIGMATISM_45],
            1 / radius - oval,
            (1 + traits[an.ASPHERICITY]) / radius,
        ),
        plus(plus(lens, traits[an.LENS_X], head_right), traits[an.LENS_Y], head_up),
        normalised(plus(ahead, -traits[an.LENS_TILT], head_up)),
        traits[an.LENS_POWER] / 1000,
    )


@helper
def local(eye: Posed, a: Vec3) -> Vec3:
    return inner(a, eye.right), inner(a, eye.up), inner(a, eye.axis)


@helper
def placed(eye: Posed, x: float, y: float, z: float) -> Vec3:
    return plus(plus(plus(eye.centre, x, eye.right), y, eye.up), z, eye.axis)


@helper
def bearing(eye: Posed, point: Vec3, source: Vec3) -> Vec3:
    """From a point of the eye towards the image that the spectacle lens makes of a source."""
    vergence = eye.lens_power * max(inner(minus(source, eye.lens), eye.lens_normal), 0.0)
    return normalised(plus(minus(source, point), vergence, minus(point, eye.lens)))


@helper
def through_lens(eye: Posed, start: Vec3, ray: Vec3) -> tuple[Vec3, Vec3]:
    """A ray after the spectacle lens, whichever way it crosses."""
    if eye.lens_power == 0:
        return start, ray
    approach = inner(ray, eye.lens_normal)
    crossing = plus(start, inner(minus(eye.lens, start), eye.lens_normal) / approach, ray)
    return crossing, normalised(plus(ray, -eye.lens_power * abs(approach), minus(crossing, eye.lens)))


@helper
def image_of(eye: Posed, point: Vec3, camera: Vec3, views: Matrix, view: int) -> tuple[float, float]:
    """Where a camera sees a point that lies behind the spectacle lens."""
    behind = minus(point, eye.lens)
    ray = minus(plus(eye.lens, 1 / (1 + eye.lens_power * inner(behind, eye.lens_normal)), behind), camera)
    depth = inner(ray, triple(views, view, FORWARD))
    return inner(ray, triple(views, view, RIGHT)) / depth, inner(ray, triple(views, view, DOWN)) / depth


@helper
def mirror_point(eye: Posed, camera: Vec3, led: Vec3, rounds: int) -> Vec3:
    """The point of the cornea that mirrors an LED into a camera."""
    xx, xy, yy, zz = eye.curvature
    point, scale = plus(eye.centre, 0.8 * eye.radius, eye.axis), 1 / (xx * yy - xy * xy)
    for _ in range(rounds):
        nx, ny, nz = local(eye, plus(bearing(eye, point, camera), 1.0, bearing(eye, point, led)))
        x, y = scale * (yy * nx - xy * ny), scale * (xx * ny - xy * nx)
        spread = x * nx + y * ny
        size = math.sqrt(max(nz * nz + zz * spread, 1e-9))
        point = placed(eye, x / size, y / size, eye.radius - spread / (size * max(size + nz, 1e-6)))
    return point


@helper
def iris_point(eye: Posed, start: Vec3, ray: Vec3, distance: float) -> tuple[float, float]:
    """Where a ray, refracted at the cornea, meets the plane `distance` in front of the cornea's centre."""
    xx, xy, yy, zz = eye.curvature
    # Starting beside the eye keeps the quadratic well conditioned.
    offset = minus(start, eye.centre)
    x, y, z = local(eye, plus(offset, -inner(offset, ray) - eye.radius, ray))
    dx, dy, dz = local(eye, ray)
    sag = eye.radius - z
    normal, turn = (
        (xx * x + xy * y, xy * x + yy * y, 1 - zz * sag),
        (xx * dx + xy * dy, xy * dx + yy * dy, zz * dz),
    )
    outside = x * normal[0] + y * normal[1] + sag * (zz * sag - 2)
    closing, bend = -inner(normal, (dx, dy, dz)), inner(turn, (dx, dy, dz))
    travel = outside / (closing + math.sqrt(max(closing * closing - bend * outside, 0.0)))
    normal = normalised(plus(normal, travel, turn))
    cos = -inner(normal, (dx, dy, dz))
    bent = plus((dx, dy, dz), cos - math.sqrt(an.INDEX**2 - 1 + cos * cos), normal)
    onward = (distance - z - travel * dz) / min(bent[2], -0.05)
    return x + travel * dx + onward * bent[0], y + travel * dy + onward * bent[1]


@helper
def camera_for(state: Vector, views: Matrix, view: int) -> Vec3:
    position = plus(triple(views, view, POSITION), -state[SHIFTS + 2 * view], triple(views, view, RIGHT))
    return plus(position, -state[SHIFTS + 2 * view + 1], triple(views, view, DOWN))


@helper
def ray_of(views: Matrix, view: int, x: float, y: float) -> Vec3:
    ray = plus(triple(views, view, FORWARD), x, triple(views, view, RIGHT))
    return normalised(plus(ray, y, triple(views, view, DOWN)))


@helper
def misfits(
    state: Vector, traits: Vector, head: Matrix, views: Matrix, leds: Matrix, marks: Matrix, out: Matrix
) -> None:
    """Model minus picture for each mark, in standard errors: x and y for a glint, a distance for an edge."""
    eye = pose(state, traits, head)
    dilation = 2 * (state[PUPIL_RADIUS] - an.USUAL_PUPIL_RADIUS_MM)
    pupil_x = traits[an.PUPIL_X] + dilation * traits[an.SHIFT_X]
    pupil_y = traits[an.PUPIL_Y] + dilation * traits[an.SHIFT_Y]
    view, camera, slant, pixels_per_mm = -1, eye.centre, eye.axis, 0.0
    for n in range(len(marks)):
        if int(marks[n, 0]) != view:
            view = int(marks[n, 0])
            camera = camera_for(state, views, view)
            away = minus(eye.centre, camera)
            slant, pixels_per_mm = (
                local(eye, normalised(away)),
                views[view, FOCAL] / math.sqrt(inner(away, away)),
            )
        if marks[n, 1] == EDGE:
            start, ray = through_lens(eye, camera, ray_of(views, view, marks[n, 2], marks[n, 3]))
            x, y = iris_point(eye, start, ray, traits[an.PUPIL_DISTANCE])
            x, y = x - pupil_x, y - pupil_y
            radius = math.sqrt(x * x + y * y) + 1e-12
            x, y = x / radius, y / radius
            cos, sin = x * x - y * y, 2 * x * y
            shape = 1 + traits[an.OVAL_0] * cos + traits[an.OVAL_45] * sin
            shape += traits[an.TREFOIL_0] * (cos * x - sin * y) + traits[an.TREFOIL_30] * (sin * x + cos * y)
            foreshortening = 1.13 - 0.55 * (x * slant[0] + y * slant[1]) ** 2
            out[n, 0] = (state[PUPIL_RADIUS] * shape - radius) * foreshortening * pixels_per_mm / marks[n, 4]
            out[n, 1] = 0.0
        else:
            glint = mirror_point(eye, camera, triple(leds, int(marks[n, 1]), 0), 2)
            x, y = image_of(eye, glint, camera, views, view)
            scale = views[view, FOCAL] / marks[n, 4]
            out[n, 0], out[n, 1] = (x - marks[n, 2]) * scale, (y - marks[n, 3]) * scale


@helper
def line_of_sight(state: Vector, traits: Vector, head: Matrix, out: Vector) -> None:
    """The gaze ray outside any spectacle lens: its point nearest the eye, then its direction."""
    eye = pose(state, traits, head)
    start, ray = through_lens(eye, eye.centre, eye.sight)
    out[0], out[1], out[2] = plus(start, inner(minus(eye.centre, start), ray), ray)
    out[3], out[4], out[5] = ray
