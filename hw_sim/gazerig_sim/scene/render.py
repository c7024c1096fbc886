"""One camera's frame: the head shaded coarsely, each eye ray-traced pixel by pixel, then the sensor."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from gazerig_protocol.rig import Camera, Matrix, Rig, Vector
from gazerig_protocol.ring import Image
from gazerig_sim.scene import lashes, optics, raster, spectacles
from gazerig_sim.scene.face import Picture, build_face, mottle
from gazerig_sim.scene.person import Eye, Person
from gazerig_sim.scene.posture import EyePose, Moment, lens_frame
from gazerig_sim.scene.sensor import Sensor

# Grey levels of skin that faces one LED at 600 mm, in 2 ms at f/5.6.
_SKIN_LEVEL = 35.0
_GLINT_AREA_MM2 = 1.5  # A glint holds as much light as this much skin lit by the same LED.
_ROOM_ALBEDO = 0.035
_SHARPEST_PX = 0.75  # The blur of a lens in focus, and of charge spreading in the sensor.
_WINDOW_MM = (19.0, 13.5)
_FAR_MM = 1e4


@dataclass(frozen=True)
class _Shot:
    """One camera and its lights, in the head's axes."""

    camera: Camera
    view: Matrix  #: 3 x 4, from the head's axes into the camera's.
    lens: Vector
    camera_mm: Vector
    leds_mm: Matrix
    strengths: Vector  #: Grey levels of skin that faces each lit LED.

    def project(
        self, points_mm: Matrix | Picture, origin_px: tuple[int, int] = (0, 0), step: int = 1
    ) -> Picture:
        """Rows of x, y and depth, in a picture that starts at `origin_px` and is `step` times coarser."""
        lens = self.lens.copy()
        lens[0] /= step
        lens[1:3] = (lens[1:3] - origin_px + 0.5) / step - 0.5
        spots = np.empty(points_mm.shape, np.float32)
        raster.project_all(np.ascontiguousarray(points_mm, np.float32), self.view, lens, spots)
        return spots

    def rays(self, near_mm: Vector, origin_px: tuple[int, int]) -> Matrix:
        """The ray of one pixel and its change by column and row, exact around a point of interest."""
        x, y, z = self.view @ np.append(near_mm, 1)
        nudge = 1e-4
        here, right, down = (
            np.array(raster.project(x / z + dx, y / z + dy, 1.0, self.lens))
            for dx, dy in ((0, 0), (nudge, 0), (0, nudge))
        )
        per_pixel = nudge * np.linalg.inv(np.column_stack([right - here, down - here]))
        first = (x / z, y / z) + per_pixel @ (origin_px - here)
        rays = np.array([[*first, 1], [*per_pixel[:, 0], 0], [*per_pixel[:, 1], 0]]) @ self.view[:, :3]
        return np.asarray(rays)

    def blur_px(self, depth_mm: float) -> float:
        lens, focus_mm = self.camera.lens, math.dist(self.camera.position_mm, self.camera.aim_mm)
        circle_px = self.lens[0] * lens.focal_mm / lens.f_number * abs(1 / focus_mm - 1 / depth_mm)
        return math.hypot(_SHARPEST_PX, circle_px / 4)


@dataclass(frozen=True)
class _Patch:
    """One eye at full resolution."""

    origin_px: tuple[int, int]
    depth_mm: float
    picture: Picture
    seen: Picture


class Renderer:
    def __init__(self, rig: Rig, person: Person) -> None:
        rng = np.random.default_rng([person.seed, 4])
        self._person = person
        self._leds_mm = {led.channel: led.position_mm for led in rig.leds}
        self._cameras = {
            camera.name: (camera, camera.rotation, _lens(camera), Sensor(camera, rng))
            for camera in rig.cameras
        }
        self._face = build_face(person)
        self._lashes = [lashes.grow_lashes(person, rng) for _ in person.eyes]
        self._iris = _iris_texture(rng)
        shape = (optics.SKIN_TEXELS, optics.SKIN_TEXELS)
        self._skin = (1 + 0.018 * mottle(rng, shape, 0.8, 0.8) + 0.02 * mottle(rng, shape, 7, 1.2)).astype(
            np.float32
        )
        self._roughness = rng.normal(0, 0.3, (3, 3))

    def render(
        self, moment: Moment, name: str, leds: tuple[int, ...], exposure_us: float, gain_db: float, out: Image
    ) -> None:
        camera, rotation, lens, sensor = self._cameras[name]
        gain, head = 10 ** (gain_db / 20), moment.head_rotation
        leds_mm = (
            np.reshape([self._leds_mm[c] for c in leds if c in self._leds_mm], (-1, 3)) - moment.head_mm
        ) @ head
        level = _SKIN_LEVEL * gain * exposure_us / 2000 * (5.6 / camera.lens.f_number) ** 2
        offset_mm = camera.position_mm - moment.head_mm
        view = rotation.T @ np.column_stack([head, -offset_mm])
        shot = _Shot(camera, view, lens, offset_mm @ head, leds_mm, level * 600**2 / (leds_mm**2).sum(1))

        picture, depth = self._draw_head(shot, sensor)
        patches = [
            patch
            for eye, pose, hairs in zip(self._person.eyes, moment.eyes, self._lashes, strict=True)
            if (patch := self._draw_eye(shot, sensor, picture, depth, eye, pose, hairs, moment.pupil_mm))
        ]
        for eye in self._person.eyes:
            self._add_glare(shot, eye, picture, sensor.coarse_origin_px, sensor.step)
        sensor.expose_frame(picture, gain, out)
        # Seen from the side the windows overlap, and the far one knows what hides it.
        for patch in sorted(patches, key=lambda patch: patch.depth_mm):
            sensor.expose_patch(patch.picture, patch.seen > 0, patch.origin_px, gain, out)

    def _draw_head(self, shot: _Shot, sensor: Sensor) -> tuple[Picture, Picture]:
        toward = _units(shot.leds_mm)
        halfway = _units(toward + _units(shot.camera_mm))
        lights = np.column_stack([toward, halfway, shot.strengths * self._person.skin_albedo])
        spots = shot.project(self._face.points_mm.reshape(3, -1), sensor.coarse_origin_px, sensor.step)
        light = np.empty(spots.shape[1], np.float32)
        raster.shade(self._face.normals.reshape(3, -1), lights.astype(np.float32), light)
        picture = sensor.room * np.float32(_ROOM_ALBEDO * shot.strengths.sum())
        depth = np.full_like(picture, _FAR_MM)
        raster.fill_mesh(spots, light, self._face.albedo, picture, depth)
        if glasses := self._person.glasses:
            level = 0.5 * glasses.frame_albedo * shot.strengths.sum()
            spots = shot.project(spectacles.frame_mm(self._person), sensor.coarse_origin_px, sensor.step)
            spectacles.draw_frame(spots, shot.lens[0] / sensor.step, level, picture, depth)
        return np.asarray(cv2.GaussianBlur(picture, (3, 3), 0.6), np.float32), depth

    def _draw_eye(
        self,
        shot: _Shot,
        sensor: Sensor,
        head: Picture,
        depth: Picture,
        eye: Eye,
        pose: EyePose,
        hairs: Matrix,
        pupil_mm: float,
    ) -> _Patch | None:
        if self._person.patched is not None and eye is self._person.eyes[self._person.patched]:
            return None
        centre_mm = np.array(eye.centre_mm)
        camera_mm = shot.camera_mm - centre_mm
        x, y, depth_mm = shot.project((centre_mm + np.array([0, 0.5, -10]))[:, None])[:, 0].tolist()
        sharpness = shot.lens[0] / depth_mm
        window = sensor.window(x, y, _WINDOW_MM[0] * sharpness, _WINDOW_MM[1] * sharpness)
        if window is None or _units(camera_mm)[2] > 0.1:
            return None
        origin_px = window[:2]
        picture, depth = sensor.enlarge(sensor.cells(head, window)), sensor.cells(depth, window)
        in_front = np.clip((depth - np.float32(depth_mm - 17)) / 4, 0, 1)
        seen = sensor.enlarge(in_front * (depth < depth_mm + 30)) * sensor.feather(picture.shape)
        facing = np.maximum(0.15 - 0.85 * _units(shot.leds_mm) @ _units(pose.rotation[:, 2] + (0, 0, 1)), 0)
        light = self._person.skin_albedo * float(shot.strengths @ facing)
        ball = eyeball(self._person, eye, pose, pupil_mm)
        rays = _rows(shot.rays(centre_mm + pose.apex_mm, origin_px))
        start = tuple(camera_mm.tolist())
        optics.trace_eye(ball, start, rays, sharpness, light, self._iris, self._skin, seen, picture)

        joints = np.empty((3, len(hairs) * lashes.JOINTS), np.float32)
        lids_mm = np.array([pose.upper_lid_mm, pose.lower_lid_mm, self._person.upper_lid_mm])
        lashes.pose_lashes(hairs, eye.nasal, lids_mm, joints)
        clear = np.ones_like(picture)
        ink = self._person.lash_opacity * lashes.WIDTH_MM * sharpness
        raster.draw_hairs(shot.project(joints + centre_mm[:, None], origin_px), lashes.JOINTS, ink, clear)
        raster.cover(picture, clear, seen, 0.12 * light)

        blur_px = shot.blur_px(depth_mm)
        picture = np.asarray(cv2.GaussianBlur(picture, (0, 0), blur_px), np.float32)
        points_mm, areas_mm2, sizes_mm = self._reflections(shot, eye, ball)
        xs, ys, _ = shot.project(points_mm.T + centre_mm[:, None], origin_px).tolist()
        for x, y, area_mm2, size_mm in zip(xs, ys, areas_mm2, sizes_mm, strict=True):
            if 1 <= x < picture.shape[1] - 2 and 1 <= y < picture.shape[0] - 2:
                i, j = round(x), round(y)
                passing = float(seen[j, i] * clear[j - 1 : j + 2, i - 1 : i + 2].sum()) / 9
                sigma_px = math.hypot(blur_px, size_mm * sharpness)
                raster.add_spot(picture, x, y, sigma_px, passing * area_mm2 * sharpness**2)
        self._add_glare(shot, eye, picture, origin_px, 1)
        return _Patch(origin_px, depth_mm, picture, seen)

    def _reflections(
        self, shot: _Shot, eye: Eye, ball: optics.Eyeball
    ) -> tuple[Matrix, list[float], list[float]]:
        """Glints, broken ones on the sclera, and sparks on the tear line: places, energies and sizes."""
        leds_mm, camera_mm = shot.leds_mm - eye.centre_mm, shot.camera_mm - eye.centre_mm
        glints = np.empty((len(leds_mm), 5))
        optics.find_glints(ball, tuple(camera_mm.tolist()), leds_mm, glints)
        halfway = _units(_units(leds_mm) + _units(camera_mm))
        found = []
        for glint, strength, normal, led_mm in zip(glints, shot.strengths, halfway, leds_mm, strict=True):
            energy = _GLINT_AREA_MM2 * strength * glint[3] * (not _behind_nose(eye, glint[:3], led_mm))
            if energy and glint[4]:
                found.append((glint[:3], energy, 0.07))
            elif energy:
                found += [(glint[:3] + bump, 0.4 * energy, 0.17) for bump in self._roughness]
            if normal[2] < -0.75 and ball.upper_lid > ball.lower_lid + 1:
                x = optics.SCLERA_MM * normal[0]
                _, bottom = optics.lid_edges(x, ball.nasal, ball.upper_lid, ball.lower_lid)
                found.append((np.array(lashes.lid_point(x, bottom + 0.15)), 0.12 * strength, 0.1))
        return np.reshape([f[0] for f in found], (-1, 3)), [f[1] for f in found], [f[2] for f in found]

    def _add_glare(
        self, shot: _Shot, eye: Eye, picture: Picture, origin_px: tuple[int, int], step: int
    ) -> None:
        if glasses := self._person.glasses:
            halfway = _units(_units(shot.leds_mm - eye.centre_mm) + _units(shot.camera_mm - eye.centre_mm))
            points_mm, sources = spectacles.glare_mm(glasses, halfway)
            spots = shot.project((points_mm + eye.centre_mm).T, origin_px, step)
            for (x, y, depth_mm), strength in zip(spots.T.tolist(), shot.strengths[sources], strict=True):
                sharpness = shot.lens[0] / depth_mm / step
                energy = spectacles.GLARE_AREA_MM2 * glasses.glare * strength * sharpness**2
                raster.add_spot(picture, x, y, max(spectacles.GLARE_SIZE_MM * sharpness, 0.6), energy)


def eyeball(person: Person, eye: Eye, pose: EyePose, pupil_mm: float) -> optics.Eyeball:
    mean, half_difference = 1 / eye.radius_mm, eye.toricity_d / 337.5 / 2
    cos, sin = (half_difference * wave(2 * eye.steep_axis_rad) for wave in (math.cos, math.sin))
    x, y = np.add(eye.pupil_offset_mm, np.multiply(eye.pupil_shift, pupil_mm - 4)).tolist()
    centre_mm, normal = lens_frame(person.glasses) if person.glasses else np.zeros((2, 3))
    return optics.Eyeball(
        axes=_rows(pose.rotation.T),
        apex=tuple(pose.apex_mm.tolist()),
        cornea=(mean + cos, sin, mean - cos, mean * (1 + eye.asphericity)),
        iris_depth=eye.iris_depth_mm,
        iris_radius=eye.iris_radius_mm,
        pupil=(x, y, pupil_mm / 2),
        harmonics=eye.pupil_harmonics,
        albedo=(person.pupil_albedo, person.iris_albedo, person.sclera_albedo),
        nasal=eye.nasal,
        upper_lid=pose.upper_lid_mm,
        lower_lid=pose.lower_lid_mm,
        lens_centre=tuple(centre_mm.tolist()),
        lens_normal=tuple(normal.tolist()),
        lens_power=eye.spectacle_d / 1000,
    )


def _behind_nose(eye: Eye, point_mm: Vector, led_mm: Vector) -> bool:
    """Whether the bridge of the nose stands between an LED and a point of the eye."""
    if led_mm[0] * eye.nasal <= abs(eye.centre_mm[0]):
        return False
    _, y, z = (point_mm + (led_mm - point_mm) * (-eye.centre_mm[0] - point_mm[0]) / led_mm[0]).tolist()
    return bool(z > -22 + 0.6 * min(max(y, -35), 0))


def _rows(matrix: Matrix) -> optics.Axes:
    first, second, third = map(tuple, matrix.tolist())
    return first, second, third


def _units(vectors: Matrix) -> Matrix:
    return np.asarray(vectors / np.sqrt((vectors * vectors).sum(-1, keepdims=True)))


def _lens(camera: Camera) -> Vector:
    matrix = camera.intrinsics
    return np.array([matrix[0, 0], matrix[0, 2], matrix[1, 2], *camera.lens.distortion])


def _iris_texture(rng: np.random.Generator) -> Picture:
    """Radial fibres and crypts, a brighter collarette, and a darker rim."""
    half = 6 * optics.IRIS_TEXELS_PER_MM + 2
    y, x = np.mgrid[-half:half, -half:half] / optics.IRIS_TEXELS_PER_MM
    radius = np.hypot(x, y)
    spoke, ring = (np.arctan2(y, x) * 40 + 128).astype(int), (radius * 7).astype(int)
    fibres, crypts = mottle(rng, (64, 256), 1, 6)[ring, spoke], mottle(rng, x.shape, 2.5, 2.5)
    profile = np.interp(radius, [2, 2.3, 3.2, 4.8, 6], [0.92, 0.98, 1.08, 1.0, 0.8])
    return np.asarray(profile * (1 + 0.06 * fibres + 0.04 * crypts), np.float32)
