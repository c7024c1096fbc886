import re
import shutil
import signal
import subprocess
from dataclasses import replace

import cv2
import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from typer.testing import CliRunner

from gazerig import measuring
from gazerig.cli.eyes import app
from gazerig_inference.geometry.adjust import adjust
from gazerig_inference.geometry.captures import CaptureFolder
from gazerig_inference.geometry.guide import Guide, Need
from gazerig_inference.geometry.poses import Optics, inverse, pose, to_numbers
from gazerig_inference.geometry.sheets import BOARD, MIRROR
from gazerig_inference.geometry.solve import Unmeasurable, measure
from gazerig_inference.geometry.views import View
from gazerig_protocol.errors import GazerigError
from gazerig_protocol.messages.acquisition import SetLeds
from gazerig_protocol.rigfile import load_rig
from gazerig_sim.props import facing
from inference.technician import Technician, errors, true_rig, unit
from support.rigs import eventually, live_rig, tiny_rig


@pytest.fixture(scope="module")
def true(infant_rig):
    return true_rig(infant_rig, 3)


@pytest.fixture(scope="module")
def folder(tmp_path_factory, infant_rig, true):
    path, technician = tmp_path_factory.mktemp("captures"), Technician(infant_rig, true, 3)
    measuring.capture(technician, path, technician.tell)
    return path


@pytest.fixture(scope="module")
def captures(folder, infant_rig):
    return list(CaptureFolder(folder).read(infant_rig))


def projected(camera, sheet, axes, middle_mm):
    corners_mm = np.array(sheet.pattern.getChessboardCorners(), np.float64)
    to_rig = pose(axes, middle_mm - axes @ np.append(sheet.size_mm, 0) / 2)
    numbers = to_numbers(inverse(pose(camera.rotation, camera.position_mm)) @ to_rig)
    pixels, _ = cv2.projectPoints(corners_mm, numbers[:3], numbers[3:], *Optics.of(camera))
    return View(camera.name, sheet, corners_mm, pixels[:, 0])


def boards(rig, count=30):
    rng = np.random.default_rng(0)
    for _ in range(count):
        middle_mm = rng.normal(rig.subject_mm, 20)
        direction = unit(rng.normal((0, 0.3, -1), (0.6, 0.3, 0)))
        seeing = [c for c in rig.cameras if unit(c.position_mm - middle_mm) @ direction > 0.5]
        yield [projected(camera, BOARD, facing(direction), middle_mm) for camera in seeing]


def renamed(captures, names):
    return [
        [replace(v, reflections_px={names.get(k, k): p for k, p in v.reflections_px.items()}) for v in views]
        for views in captures
    ]


def test_solve_writes_a_rig_file_that_is_close_to_the_truth(folder, infant_rig, true, tmp_path):
    result = CliRunner().invoke(
        app, ["geometry", "solve", str(folder), "--board-mm", "225", "--out", str(tmp_path / "rig.yaml")]
    )
    measured = load_rig(tmp_path / "rig.yaml")
    assert re.search(r"camera middle +\d+ +0\.\d\d px", result.output)
    assert measured.geometry == "measured"
    assert measured.cameras[0].roi == infant_rig.cameras[0].roi
    before, after = errors(true, infant_rig), errors(true, measured)
    assert before["led_deg_from_seat"] > 1 > 0.4 > after["led_deg_from_seat"]
    assert after["screen_deg_from_seat"] < 0.4
    assert after["focal_percent"] < 0.2


def test_an_existing_file_is_not_overwritten(folder):
    with pytest.raises(GazerigError, match="exists"):
        measuring.solve(folder, None, folder / "drawn.yaml", 225)


def test_capturing_carries_on_where_it_stopped(folder, infant_rig, true, tmp_path):
    path = shutil.copytree(folder, tmp_path / "again")
    *earlier, last = sorted(path.glob("0*"))
    (last / "capture.json").unlink()  # As a power cut would leave it.
    technician, told = Technician(infant_rig, true, 4), []
    measuring.capture(technician, path, lambda *a: (told.append(a[2]), technician.tell(*a)))
    assert told[0] > 0.85
    assert len(earlier) < len(list(path.glob("*/capture.json"))) <= len(earlier) + 4
    assert technician.patterns == ((0, 1),)


def test_a_folder_of_another_rig_is_refused(folder, reference_rig):
    with pytest.raises(GazerigError, match="another rig"):
        CaptureFolder(folder).begin(reference_rig)


def test_everything_missing_is_listed(captures, infant_rig):
    with pytest.raises(Unmeasurable, match=r"(?s)LED 0: 0 views.*screen right, bottom left: 0 views"):
        measure(infant_rig, [views for views in captures if views[0].sheet is BOARD])


def test_a_shrunken_print_is_refused(captures, infant_rig):
    with pytest.raises(Unmeasurable, match="--board-mm"):
        measure(infant_rig, captures, board_mm=225 / 0.9)


def test_cards_stuck_on_upside_down_are_refused(captures, infant_rig):
    opposite = {"top left": "bottom right", "top right": "bottom left"}
    opposite |= {b: a for a, b in opposite.items()}
    names = {f"screen left, {a}": f"screen left, {b}" for a, b in opposite.items()}
    with pytest.raises(Unmeasurable, match="corner that it names"):
        measure(infant_rig, renamed(captures, names))


def test_crossed_led_wires_are_measured_as_they_are(captures, infant_rig):
    rig = measure(infant_rig, renamed(captures, {"LED 0": "LED 1", "LED 1": "LED 0"})).rig
    assert rig.leds[0].position_mm[0] > 100 > -100 > rig.leds[1].position_mm[0]


def test_adjustment_recovers_three_cameras_from_exact_corners(reference_rig):
    true = true_rig(reference_rig, 1)
    fitted, _ = adjust(reference_rig.cameras, [views for views in boards(true) if views], 1.0)
    left, _, right = (pose(camera.rotation, camera.position_mm) for camera in true.cameras)
    found = inverse(fitted["left"].to_rig) @ fitted["right"].to_rig
    assert found[:3, 3] == pytest.approx((inverse(left) @ right)[:3, 3], abs=0.2)
    for camera in true.cameras:
        assert fitted[camera.name].optics.matrix == pytest.approx(camera.intrinsics, abs=1)


def test_a_camera_knocked_between_captures_shows_in_the_residuals(reference_rig):
    knocked = reference_rig.cameras[2].model_copy(update={"aim_mm": (2, 0, 600)})
    after = reference_rig.model_copy(update={"cameras": (*reference_rig.cameras[:2], knocked)})
    captures = [views for rig in (reference_rig, after) for views in boards(rig, 15) if views]
    assert max(camera.rms_px for camera in adjust(reference_rig.cameras, captures, 1.0)[0].values()) > 0.6


def test_cameras_that_never_share_a_view_are_named(reference_rig):
    with pytest.raises(GazerigError, match="No capture ties middle and right"):
        adjust(reference_rig.cameras, [[view] for views in boards(reference_rig) for view in views], 1.0)


def test_directions_are_those_of_someone_behind_the_mirror(reference_rig):
    camera, seat_mm = reference_rig.camera("middle"), np.array(reference_rig.subject_mm)
    aimed = unit(camera.position_mm - seat_mm) + unit(reference_rig.leds[6].position_mm - seat_mm)

    def advice(direction):
        view = projected(camera, MIRROR, facing(direction), seat_mm)
        return Guide(reference_rig).steer(Need("", point="LED 6"), [view])

    assert advice(aimed).startswith("Nearly")
    towards_right = Rotation.from_euler("y", -10, degrees=True).apply(aimed)
    assert towards_right[0] > aimed[0]
    assert advice(towards_right) == "Turn it 10 degrees left."
    assert advice(unit(aimed) + np.array([0, 0.1, 0])) == "Turn it 6 degrees down."


def test_the_pdf_has_a_page_for_each_screen_and_sheet(tmp_path):
    CliRunner().invoke(app, ["geometry", "print", str(tmp_path / "a.pdf"), "--config", "reference"])
    pdf = (tmp_path / "a.pdf").read_bytes()
    assert b"/Count 5" in pdf
    assert b"/MediaBox [ 0 0 841.8" in pdf


def test_stopping_a_live_capture_restores_the_leds(runtime, tmp_path):
    with live_rig(runtime, "--config", tiny_rig(tmp_path), "--loop", 2) as rig:
        rig.call(SetLeds(((1,), (2,))))
        process = rig.launch("gazerig", "geometry", "capture", tmp_path / "captures", stdout=subprocess.PIPE)
        assert b"Hold the board" in process.stdout.readline()
        assert b"not in view" in process.stdout.readline()
        assert rig.health().settings.led_patterns == (tuple(range(8)),)
        process.send_signal(signal.SIGINT)
        eventually(lambda: process.poll() is not None)
        assert rig.health().settings.led_patterns == ((1,), (2,))
