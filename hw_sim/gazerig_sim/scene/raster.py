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


@inlined
def _narrow(low: float, high: float, value: float, slope: float) -> tuple[float, float]:
    """The part of a span in which a line is not negative."""
    zero = min(max(-value / (slope if slope != 0 else 1e-12), -1e6), 1e6)
    return max(low, zero) if slope >= 0 else low, high if slope >= 0 else min(high, zero)


@kernel
def fill_mesh(spots: Picture, light: Picture, albedo: Picture, picture: Picture, depth: Picture) -> None:
    """Draw the triangles of a grid of projected points that face the camera, nearest on top."""
    rings, columns = albedo.shape[0] // TEXELS, albedo.shape[1] // TEXELS
    xs, ys, zs = spots[0], spots[1], spots[2]
    for ring in range(rings - 1):
        for column in range(columns - 1):
            for half in range(2):
                sign = 1 - 2 * half
                a = (ring + half) * columns + column + half
                b, c = a + sign, a + sign * columns
                bx, by, cx, cy = xs[b] - xs[a], ys[b] - ys[a], xs[c] - xs[a], ys[c] - ys[a]
                area = bx * cy - by * cx
                if area <= 1e-6:
                    continue
                top = max(math.ceil(min(ys[a], ys[b], ys[c])), 0)
                bottom = min(math.floor(max(ys[a], ys[b], ys[c])), picture.shape[0] - 1)
                # A pixel's shares of the two sides from `a` change by this much with each column.
                du, dv = cy / area, -by / area
                for y in range(top, bottom + 1):
                    u0, v0 = -(y - ys[a]) * cx / area, (y - ys[a]) * bx / area
                    low, high = _narrow(-xs[a], picture.shape[1] - 1.0 - xs[a], u0, du)
                    low, high = _narrow(low, high, v0, dv)
                    low, high = _narrow(low, high, 1 - u0 - v0, -du - dv)
                    for x in range(
                        max(math.ceil(low + xs[a]), 0),
                        min(math.floor(high + xs[a] + 1e-4) + 1, picture.shape[1]),
                    ):
                        u, v = u0 + (x - xs[a]) * du, v0 + (x - xs[a]) * dv
                        z, at = (
                            zs[a] + u * (zs[b] - zs[a]) + v * (zs[c] - zs[a]),
                            (np.uint32(y), np.uint32(x)),
                        )
                        if z < depth[at]:
                            row = np.uint32((ring + half + sign * min(max(v, 0), 1) + 0.5) * TEXELS)
                            texel = albedo[
                                row, np.uint32((column + half + sign * min(max(u, 0), 1) + 0.5) * TEXELS)
                            ]
                            lit = light[a] + u * (light[b] - light[a]) + v * (light[c] - light[a])
                            picture[at], depth[at] = texel * lit, z


@kernel
def draw_hairs(spots: Picture, joints: int, cover: float, clear: Picture) -> None:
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
                ink = min(cover * length / steps * (1 - 0.8 * (joint + step / steps) / (joints - 1)), 1.0)
                i, j = int(x), int(y)
                u, v = x - i, y - j
                clear[j, i] *= 1 - ink * (1 - u) * (1 - v)
                clear[j, i + 1] *= 1 - ink * u * (1 - v)
                clear[j + 1, i] *= 1 - ink * (1 - u) * v
                clear[j + 1, i + 1] *= 1 - ink * u * v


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
