"""Kernels that put things into pictures: the head's mesh, hairs, spots of light, and sensor noise."""

import math

import numpy as np
from numba import njit
from numpy.typing import NDArray

from gazerig_protocol.rig import Matrix, Vector
from gazerig_protocol.ring import Image
from gazerig_sim.scene.face import TEXELS, Picture

kernel = njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
inlined = njit(fastmath=True, error_model="numpy", forceinline=True)

ELECTRONS_PER_LEVEL = 8000 / 255
READ_NOISE_ELECTRONS = 17.0
BLACK_LEVEL = 2.0
NOISE_STEPS = 24  #: Steps of the noise bank in one standard deviation.
_F = np.float32


@kernel
def project(x: float, y: float, z: float, lens: Vector) -> tuple[float, float]:
    """The pixel of a point in a camera's axes. `lens` is focal length, centre, k1, k2, p1, p2 and k3."""
    x, y = x / z, y / z
    r2 = min(x * x + y * y, 1.0)  # The polynomial folds back far outside the picture.
    radial = 1 + r2 * (lens[3] + r2 * (lens[4] + r2 * lens[7]))
    return (
        lens[1] + lens[0] * (x * radial + 2 * lens[5] * x * y + lens[6] * (r2 + 2 * x * x)),
        lens[2] + lens[0] * (y * radial + 2 * lens[6] * x * y + lens[5] * (r2 + 2 * y * y)),
    )


@kernel
def project_all(points: Picture, view: Matrix, lens: Vector, out: Picture) -> None:
    """Pixel and depth of each column of `points`, which the 3 x 4 `view` takes into the camera's axes."""
    for n in range(points.shape[1]):
        a, b, c = points[0, n], points[1, n], points[2, n]
        x = view[0, 0] * a + view[0, 1] * b + view[0, 2] * c + view[0, 3]
        y = view[1, 0] * a + view[1, 1] * b + view[1, 2] * c + view[1, 3]
        z = max(view[2, 0] * a + view[2, 1] * b + view[2, 2] * c + view[2, 3], 1.0)
        out[0, n], out[1, n] = project(x, y, z, lens)
        out[2, n] = z


@kernel
def shade(normals: Picture, lights: Picture, out: Picture) -> None:
    """Each light is a direction, the direction halfway to the camera, and a strength."""
    xs, ys, zs = normals[0], normals[1], normals[2]
    for n in range(len(out)):
        out[n] = 0
    for i in range(len(lights)):
        lx, ly, lz, strength = lights[i, 0], lights[i, 1], lights[i, 2], lights[i, 6]
        hx, hy, hz = lights[i, 3], lights[i, 4], lights[i, 5]
        for n in range(len(out)):
            # Near infrared travels far under the skin, so light wraps round into the shadows.
            diffuse = max(_F(0.85) * (xs[n] * lx + ys[n] * ly + zs[n] * lz) + _F(0.15), _F(0))
            sheen = max(xs[n] * hx + ys[n] * hy + zs[n] * hz, _F(0))
            for _ in range(5):
                sheen *= sheen
            out[n] += strength * diffuse * (_F(1) + _F(0.35) * sheen)


@kernel
def fill_mesh(spots: Picture, light: Picture, albedo: Picture, picture: Picture, depth: Picture) -> None:
    """Draw the triangles of a grid of projected points that face the camera, nearest on top.

    A triangle covers some five pixels, so branches cost more than sums. Its box is walked in one loop, and a
    pixel that is outside or hidden is stored all the same, in a spare place after the last.
    """
    (height, width), columns, spare = depth.shape, albedo.shape[1] // TEXELS, depth.size
    xs, ys, zs = spots[0], spots[1], spots[2]
    nearest, lights = np.append(depth, _F(0)), np.full(spare + 1, -1, np.float32)
    texels = np.empty(spare + 1, np.uint32)
    for ring in range(len(xs) // columns - 1):
        for column in range(columns - 1):
            for half in range(2):
                sign, corner = 1 - 2 * half, (ring + half) * columns + column + half
                a, b, c = np.uint32(corner), np.uint32(corner + sign), np.uint32(corner + sign * columns)
                x0, y0, z0, lit = xs[a], ys[a], zs[a], light[a]
                bx, by, cx, cy = xs[b] - x0, ys[b] - y0, xs[c] - x0, ys[c] - y0
                area = bx * cy - by * cx
                if area <= 1e-6:
                    continue
                left, right = _span(x0, xs[b], xs[c], width)
                top, bottom = _span(y0, ys[b], ys[c], height)
                bz, cz, b_lit, c_lit = zs[b] - z0, zs[c] - z0, light[b] - lit, light[c] - lit
                down, across = _F((ring + half + 0.5) * TEXELS), _F((column + half + 0.5) * TEXELS)
                x, y, scale, step = left, top, _F(1) / area, _F(sign * TEXELS)
                for _ in range(max(right - left, 0) * max(bottom - top, 0)):
                    dx, dy, at = _F(x) - x0, _F(y) - y0, np.uint32(y * width + x)
                    u, v = (dx * cy - dy * cx) * scale, (dy * bx - dx * by) * scale
                    z = z0 + u * bz + v * cz
                    lost = (min(u, v, _F(1) - u - v) < _F(-1e-4)) | (z >= nearest[at])
                    to = np.uint32(max(np.int64(at), np.int64(lost) * spare))
                    nearest[to], lights[to] = z, lit + u * b_lit + v * c_lit
                    texels[to] = np.int32(down + step * v) * albedo.shape[1] + np.int32(across + step * u)
                    wrapped = int(x + 1 == right)
                    x, y = x + 1 - wrapped * (right - left), y + wrapped
    albedos, levels, depths = albedo.reshape(-1), picture.reshape(-1), depth.reshape(-1)
    for n in range(spare):
        if lights[n] >= 0:
            levels[n], depths[n] = lights[n] * albedos[texels[n]], nearest[n]


@inlined
def _span(a: float, b: float, c: float, size: int) -> tuple[int, int]:
    """The first pixel between three places, and the one after the last."""
    return max(math.ceil(min(a, b, c)), 0), min(math.floor(max(a, b, c)) + 1, size)


@kernel
def draw_hairs(spots: Picture, joints: int, opacity: float, clear: Picture) -> None:
    """Dim `clear` under tapering hairs, each a run of `joints` projected points."""
    for n in range(spots.shape[1] - 1):
        joint = n % joints
        if joint == joints - 1:
            continue
        dx, dy = spots[0, n + 1] - spots[0, n], spots[1, n + 1] - spots[1, n]
        length = math.sqrt(dx * dx + dy * dy)
        steps = min(int(length) + 1, 200)
        for step in range(steps):
            x, y = spots[0, n] + dx * step / steps, spots[1, n] + dy * step / steps
            if 0 <= x < clear.shape[1] - 1 and 0 <= y < clear.shape[0] - 1:
                ink = min(opacity * length / steps * (1 - 0.8 * (joint + step / steps) / (joints - 1)), 1.0)
                i, j = int(x), int(y)
                u, v = x - i, y - j
                clear[j, i] *= 1 - ink * (1 - u) * (1 - v)
                clear[j, i + 1] *= 1 - ink * u * (1 - v)
                clear[j + 1, i] *= 1 - ink * (1 - u) * v
                clear[j + 1, i + 1] *= 1 - ink * u * v


@kernel
def cover(picture: Picture, clear: Picture, seen: Picture, level: float) -> None:
    """Lay hairs of one level over a picture."""
    for j in range(picture.shape[0]):
        for i in range(picture.shape[1]):
            picture[j, i] += (_F(1) - clear[j, i]) * seen[j, i] * (_F(level) - picture[j, i])


@kernel
def add_spot(picture: Picture, x: float, y: float, sigma_px: float, energy: float) -> None:
    """A point of light: a Gaussian core, and the halo that scatter in the lens and sensor gives it."""
    for share, sigma in ((0.75, sigma_px), (0.25, 2.3 * sigma_px)):
        peak, falloff = share * energy / (2 * math.pi * sigma * sigma), -0.5 / (sigma * sigma)
        reach = sigma * math.sqrt(2 * math.log(max(4 * peak, 1.0)))
        for j in range(max(math.ceil(y - reach), 0), min(math.floor(y + reach) + 1, picture.shape[0])):
            for i in range(max(math.ceil(x - reach), 0), min(math.floor(x + reach) + 1, picture.shape[1])):
                picture[j, i] += peak * math.exp(falloff * ((i - x) ** 2 + (j - y) ** 2))


@kernel
def expose(
    light: Picture, step: int, gain: float, noise: NDArray[np.int8], starts: NDArray[np.int64], out: Image
) -> None:
    """Grey levels from rows of light that lie `step` pixels apart, with `step` pixels of margin."""
    width, per_electron = out.shape[1], gain / ELECTRONS_PER_LEVEL
    shot, read = (
        _F(per_electron / NOISE_STEPS**2),
        _F((READ_NOISE_ELECTRONS * per_electron / NOISE_STEPS) ** 2),
    )
    sigma, known = np.empty(width, np.float32), -1
    for y in range(out.shape[0]):
        place = (y + 0.5) / step + 0.5
        row = int(place)
        weight = _F(place - row)
        above, below = light[row, step:], light[row + 1, step:]
        if row != known:
            known = row
            for x in range(width):
                sigma[x] = np.sqrt(max(above[x], _F(0)) * shot + read)
        grain, line = noise[starts[y] : starts[y] + width], out[y]
        for x in range(width):
            level = (
                above[x] + weight * (below[x] - above[x]) + sigma[x] * _F(grain[x]) + _F(BLACK_LEVEL + 0.5)
            )
            line[x] = np.uint8(np.int32(min(max(level, _F(0)), _F(255))))
