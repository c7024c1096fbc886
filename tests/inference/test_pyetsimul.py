"""The simulator's optics and the estimator, each against PyEtSimul, which shares code with neither.

PyEtSimul is GPL, so it is only ever an optional test tool: `pip install pyetsimul`.
"""

import copy
import dataclasses
import math

import cv2
import numpy as np
import pytest

from gazerig_inference.eyemodel import anatomy as an
from gazerig_inference.eyemodel.forward import anywhere_near
from gazerig_inference.eyemodel.personal import Fixation, fit_person
from gazerig_inference.eyemodel.sighting import Viewpoint, sight
from gazerig_inference.features import Ellipse, Eye
from gazerig_inference.head import Head
from gazerig_inference.screens import unit
from gazerig_protocol.directions import angle_deg
from gazerig_sim.scene import draw_person, optics
from gazerig_sim.scene.posture import EyePose
from gazerig_sim.scene.render import eyeball
from inference.sitting import grid

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning:pyetsimul")
core = pytest.importorskip("pyetsimul.core", reason="PyEtSimul is not installed")
types = pytest.importorskip("pyetsimul.types")
Position = types.Position3D

SWAP = np.array([[-1.0, 0, 0], [0, 0, 1], [0, 1, 0]])  # Between its axes and the rig's, either way.
EYE_MM = np.array([30.0, -10, 610])


def theirs(point_mm):
    return Position(*SWAP @ point_mm)


def ours(position):
    return SWAP @ (position.x, position.y, position.z)


def make_eye(model=None, asphericity=None):
    """With an asphericity, a single conic surface of the usual index around a centred pupil."""
    if asphericity is not None:
        usual = core.Eye().model
        cornea = dataclasses.replace(
            usual.cornea, anterior_k=asphericity, use_posterior_surface=False, refractive_index=an.INDEX
        )
        centred = dataclasses.replace(usual.off_axis_pupil, enabled=False)
        model = dataclasses.replace(
            usual, cornea=copy.deepcopy(cornea), n_aqueous_humor=an.INDEX, off_axis_pupil=centred
        )
    eye = core.Eye(model=model) if model else core.Eye()
    eye.position = theirs(EYE_MM)
    eye.set_rest_orientation(types.RotationMatrix(SWAP))
    eye.set_pupil_diameter(4.0)
    return eye


def axes_of(eye):
    return SWAP @ np.asarray(eye.trans)[:3, :3]


def apex_of(eye):
    apex = eye.cornea.get_apex_position()
    return SWAP @ (np.asarray(eye.trans) @ (apex.x, apex.y, apex.z, 1))[:3]


def pupil_depth_mm(eye):
    return eye.pupil.pos_pupil.z - eye.cornea.get_apex_position().z


def obeys_snell(eye, camera_mm, crossing_mm, inside_mm):
    """Its solver now and then stops at a point that is no solution. Two surfaces bend much as one does."""
    local = np.linalg.solve(eye.trans, np.append(SWAP @ crossing_mm, 1))[:3]
    normal = eye.cornea.normal_at(Position(*local))
    bend = unit(crossing_mm - camera_mm) - an.INDEX * unit(inside_mm - crossing_mm)
    return np.linalg.norm(np.cross(bend, axes_of(eye) @ (normal.x, normal.y, normal.z))) < 0.05


def observe(eye, rig, camera):
    """Where on the cornea each glint is, or None, and points of the pupil's outline."""
    theirs_camera = core.Camera()
    theirs_camera.position = theirs(camera.position_mm)
    glints = [eye.find_cr(core.Light(position=theirs(led.position_mm)), theirs_camera) for led in rig.leds]
    boundary, outline = np.asarray(eye.get_pupil().boundary_points)[:3].T, []
    for point in boundary[:: max(len(boundary) // 20, 1)]:
        crossing = eye.find_refracted_position(theirs(camera.position_mm), Position(*point))
        if crossing is not None and obeys_snell(eye, camera.position_mm, ours(crossing), SWAP @ point):
            outline.append(ours(crossing))
    return [None if glint is None else ours(glint) for glint in glints], outline


def estimate(eye, rig, traits):
    found, axis = [], -axes_of(eye)[:, 2]
    for camera in sorted(rig.cameras, key=lambda camera: -axis @ unit(camera.position_mm - EYE_MM)):
        if angle_deg(axis, unit(camera.position_mm - EYE_MM)) < 45:
            glints, outline = observe(eye, rig, camera)
            glints = [glint for glint in glints if glint is not None]
            points = (np.array(glints + outline) - camera.position_mm) @ camera.rotation
            pixels = cv2.projectPoints(
                points, np.zeros(3), np.zeros(3), camera.intrinsics, camera.lens.distortion
            )[0][:, 0]
            (x, y), sizes, _ = cv2.fitEllipse(pixels[len(glints) :].astype(np.float32))
            spots = np.column_stack([pixels[: len(glints)], np.full((len(glints), 2), 9.0)])
            pupil = Ellipse(x, y, max(sizes) / 2, min(sizes) / 2, 0)
            found.append(
                (Viewpoint(camera), Eye((0, 0, 0, 0), pupil, glints=spots, edge=pixels[len(glints) :].copy()))
            )
    leds = np.array([led.position_mm for led in rig.leds])
    return sight(found, traits, Head().axes, anywhere_near(EYE_MM, 25), tuple(range(8)), leds)


def targets_mm(rig, shares):
    return [rig.screen("middle").point_mm(t.x_px, t.y_px) for t in grid(rig, shares) if t.screen == "middle"]


@pytest.fixture(scope="module")
def rig(reference_rig):
    lens = reference_rig.cameras[0].lens.model_copy(update={"distortion": (-0.2, 0.1, 0.002, -0.001, 0.0)})
    cameras = tuple(camera.model_copy(update={"lens": lens}) for camera in reference_rig.cameras)
    return reference_rig.model_copy(update={"cameras": cameras})


@pytest.mark.parametrize("asphericity", [0.0, -0.4])
def test_the_simulators_glints_and_pupil_edge(rig, asphericity):
    eye, person, camera = (
        make_eye(asphericity=asphericity),
        draw_person(0, glasses=False),
        rig.camera("middle"),
    )
    same = {
        "radius_mm": eye.cornea.anterior_radius,
        "asphericity": asphericity,
        "iris_depth_mm": pupil_depth_mm(eye),
    }
    plain = {"toricity_d": 0.0, "pupil_offset_mm": (0.0, 0.0), "pupil_harmonics": (0.0,) * 4}
    anatomy, compared = dataclasses.replace(person.eyes[0], **same, **plain), 0
    for target_mm in targets_mm(rig, (0.1, 0.9)):
        eye.look_at(theirs(target_mm))
        ball = eyeball(
            person, anatomy, EyePose(axes_of(eye), apex_of(eye) - EYE_MM, np.zeros(3), 9.0, -9.0), 4.0
        )
        camera_mm, glints = tuple(camera.position_mm - EYE_MM), np.empty((8, 5))
        optics.find_glints(ball, camera_mm, np.array([led.position_mm for led in rig.leds]) - EYE_MM, glints)
        their_glints, outline = observe(eye, rig, camera)
        for glint, their_glint in zip(glints, their_glints, strict=True):
            if glint[4] and their_glint is not None:
                compared += 1
                assert math.dist(glint[:3] + EYE_MM, their_glint) < 0.001
        for point_mm in outline:  # The pupil's edge is a ramp 0.014 mm wide at this sharpness.
            _, of_iris, *_ = optics.on_globe(ball, camera_mm, tuple(point_mm - camera.position_mm), 100.0)
            assert of_iris / person.iris_albedo == pytest.approx(0.5, abs=0.07)
    assert compared >= 12


@pytest.mark.parametrize("asphericity", [0.0, -0.4])
def test_the_estimator_is_exact_on_an_eye_that_it_knows(rig, asphericity):
    eye, traits = make_eye(asphericity=asphericity), np.zeros(len(an.TRAITS))
    radius_mm = eye.cornea.anterior_radius
    traits[[an.RADIUS, an.ASPHERICITY, an.PUPIL_DISTANCE]] = (
        radius_mm,
        asphericity,
        radius_mm - pupil_depth_mm(eye),
    )
    for target_mm in targets_mm(rig, (0.1, 0.5, 0.9)):
        eye.look_at(theirs(target_mm))
        sighting, axis = estimate(eye, rig, traits), -axes_of(eye)[:, 2]
        assert angle_deg(sighting.direction, axis) < 0.05
        assert math.dist(sighting.centre_mm, apex_of(eye) - radius_mm * axis) < 0.3


@pytest.mark.parametrize("model", [None, "et_simul", "gkaModelEye"])
def test_calibration_copes_with_eyes_that_the_estimator_was_not_built_for(rig, model):
    eye, traits, fixations, errors = make_eye(model), an.average_eyes(), [], []
    for target_mm in targets_mm(rig, (0.05, 0.5, 0.95)):
        eye.look_at(theirs(target_mm))
        fixations.append(Fixation(target_mm, 0, ([], [estimate(eye, rig, traits[1])])))
    traits, (shift_mm,) = fit_person(traits, 1, fixations, [])
    for target_mm in targets_mm(rig, (0.15, 0.4, 0.8)):
        eye.look_at(theirs(target_mm))
        sighting = estimate(eye, rig, traits[1])
        errors.append(angle_deg(sighting.direction, unit(target_mm + shift_mm - sighting.origin_mm)))
    print(f"{model}: mean error {np.mean(errors):.3f} degrees")
    assert np.mean(errors) < 0.3
