"""Previews and aids, on rendered frames in a real ring."""

import os

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from gazerig_console import aids
from gazerig_console.previews import Previewer
from gazerig_protocol import ring
from gazerig_protocol.runtime import Runtime
from gazerig_sim.scene import Scene
from support import recordings


@pytest.fixture(scope="module")
def photograph(infant_rig):
    def take(exposure_us=2000, gain_db=0):
        scene = Scene(infant_rig, 1, glasses=False, head_range_mm=0)
        pixels = np.empty(infant_rig.cameras[0].size_px[::-1], np.uint8)
        scene.render(scene.at(0), "middle", (0, 1), exposure_us, gain_db, pixels)
        return pixels

    return take


@pytest.fixture(scope="module")
def shown(infant_rig, tmp_path_factory):
    """Puts a frame in a ring of two slots, and returns its bundle."""
    name = f"gazerig-{os.getpid()}-previews"
    ring.create_ring(Runtime(tmp_path_factory.mktemp("r")), name, 2, *infant_rig.cameras[0].size_px[::-1])
    writer = ring.Ring(name, writable=True)

    def show(pixels):
        slot, stamp = writer.write(pixels)
        header = recordings.bundle(infant_rig, 0)
        return replace(
            header, frames={"middle": replace(header.frames["middle"], ring=name, slot=slot, stamp=stamp)}
        )

    yield show
    (ring.FOLDER / name).unlink()


@pytest.fixture(scope="module")
def preview(infant_rig, shown):
    return lambda pixels, **spots: Previewer(infant_rig).previews(shown(pixels), None, spots)["middle"]


def test_before_any_eye_is_found_the_close_ups_show_a_seated_subjects_eyes(photograph, preview):
    pixels = photograph()
    right, left = preview(pixels).close_ups
    assert (right.of, left.of) == ("right", "left") and right.box_px[0] < 640 < left.box_px[0]
    for x, y, width, height in (right.box_px, left.box_px):
        eye = pixels[y : y + height, x : x + width]
        assert eye.max() > 200 and eye.min() < 30  # A glint and a pupil.


def test_the_focus_figure_falls_with_blur_and_ignores_exposure(photograph, preview):
    pixels = photograph()
    figures = [preview(cv2.GaussianBlur(pixels, (0, 0), sigma)).sharpness for sigma in (0.1, 0.7, 1.2, 2, 3)]
    assert all(np.diff(figures) < -0.03)
    assert preview(pixels // 2).sharpness == pytest.approx(figures[0], abs=0.02)
    assert aids.sharpness(np.random.default_rng(0).normal(40, 6, (90, 120)).astype(np.uint8)) is None


@pytest.mark.parametrize(
    ("exposure_us", "gain_db", "verdict"), [(300, 0, "dark"), (2000, 0, "good"), (4000, 9, "clipped")]
)
def test_exposure_is_judged_on_the_eyes(photograph, preview, exposure_us, gain_db, verdict):
    assert preview(photograph(exposure_us, gain_db)).exposure.verdict == verdict


@given(st.floats(-1e300, 1e300), st.floats(-1e300, 1e300))
def test_any_spot_is_magnified_from_inside_the_frame(preview, x, y):
    (close_up,) = preview(np.zeros((1024, 1280), np.uint8), middle=(x, y)).close_ups
    left, top, width, height = close_up.box_px
    assert 0 <= left <= 1280 - width and 0 <= top <= 1024 - height
    assert cv2.imdecode(np.frombuffer(close_up.jpeg, np.uint8), 0).shape == (height, width)


def test_a_frame_that_is_overwritten_while_it_is_read_is_not_shown(infant_rig, shown, monkeypatch):
    blank, resize = np.zeros((1024, 1280), np.uint8), cv2.resize

    def slow_resize(*arguments, **options):
        shown(blank), shown(blank)
        return resize(*arguments, **options)

    monkeypatch.setattr(cv2, "resize", slow_resize)
    assert Previewer(infant_rig).previews(shown(blank), None, {}) == {}
