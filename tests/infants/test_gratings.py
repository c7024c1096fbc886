"""The drawn pixels, through screens whose true curves the test knows only from a photometer."""

import math
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gazerig_stimulus.acuity import gamma, layout
from gazerig_stimulus.acuity.grating import RAMP_S, Grating
from infants.nursery import Nursery, seated_at


@pytest.fixture(params=["reference at 84 cm", "infant"])
def room(request, nursery, infant_rig):
    return nursery if request.param != "infant" else Nursery(infant_rig, seed=1)


def contrasts(room, procedure, at_s=RAMP_S):
    """For each period, the light that the screen really gives, against its background's."""
    easel = room.easel(procedure)
    site = easel.plan.sites[0]
    for period_px in easel.periods_px:
        artwork, light = easel.grating(site, period_px).artwork, room.panels.cd_m2[site.point.screen]
        codes = artwork.figure.pixels(artwork.figure.frame_at(at_s))
        yield period_px, light[codes] / light[artwork.backgrounds[site.point.screen]] - 1


@pytest.mark.parametrize("at_s", [0.08, 0.15, RAMP_S])
def test_the_mean_light_is_the_backgrounds_all_through_the_ramp(room, at_s):
    for period_px, contrast in contrasts(room, "patch", at_s):
        half = len(contrast) // 2
        middle = np.s_[half - half // 4 : half + half // 4 + 1]  # Where the contrast is full.
        assert abs(contrast.mean()) < 0.01
        assert abs(contrast[middle, middle].mean()) < 0.01, period_px


@pytest.mark.parametrize("procedure", ["patch", "sides"])
def test_the_light_holds_one_frequency_and_has_no_edge(room, procedure):
    for period_px, contrast in list(contrasts(room, procedure))[::3]:
        size = len(contrast)
        power = np.abs(np.fft.rfft(contrast.mean(1), 8 * size)) ** 2
        near = np.abs(np.fft.rfftfreq(8 * size) - 1 / period_px) < 2.5 / size
        assert power[near].sum() > 0.995 * power.sum()
        assert contrast.max() > 0.9
        assert not np.any(contrast[[0, -1]])
        assert not np.any(contrast[:, [0, -1]])


def test_contrast_rises_smoothly_from_nothing(nursery):
    peaks = [np.abs(next(contrasts(nursery, "patch", n / 60))[1]).max() for n in range(25)]
    assert peaks[0] == 0
    assert 0 <= min(np.diff(peaks)) <= max(np.diff(peaks)) < 0.12
    assert peaks[18] == peaks[-1] > 0.95


def test_what_is_published_is_what_is_drawn(nursery):
    easel = nursery.easel("patch")
    artwork = easel.grating(easel.plan.sites[3], 10.0).artwork
    picture, figure = artwork.drawn(0).picture, artwork.figure
    assert zlib.decompress(picture.codes) == figure.pixels(figure.frame_at(5)).tobytes()
    assert np.add(picture.box_px[:2], figure.half_px).tolist() == [artwork.centre.x_px, artwork.centre.y_px]


def test_stripes_that_would_alias_are_never_drawn():
    with pytest.raises(ValueError, match="alias"):
        Grating(np.arange(256.0), 128, 50, 3.9)


@given(st.floats(1.6, 2.8), st.floats(0, 2), st.floats(60, 500), st.sampled_from([15, 32]))
def test_a_few_readings_give_the_whole_curve(infant_rig, power, black, white, step):
    light = black + white * np.linspace(0, 1, 256) ** power
    readings = tuple((code, light[code]) for code in (*range(0, 255, step), 255))
    found = gamma.light_cd_m2(infant_rig.screens[0].model_copy(update={"luminance": readings}))
    assert np.abs(found - light).max() < 0.005 * white / 2
    assert np.all(np.diff(found) > 0)


def test_two_screens_get_backgrounds_of_the_same_light(infant_rig):
    room = Nursery(infant_rig, seed=1)
    codes = room.easel("sides").grating(layout.sides(infant_rig).sites[0], 8.0).artwork.backgrounds
    left, right = (room.panels.cd_m2[name][code] for name, code in codes.items())
    assert codes["left"] != codes["right"]
    assert left == pytest.approx(right, rel=0.015)


@given(st.integers(380, 1000), st.booleans())
def test_every_picture_fits_on_its_screen(reference_rig, infant_rig, distance_mm, small):
    rig = seated_at(infant_rig if small else reference_rig, distance_mm)
    for plan in filter(None, (layout.patch(rig), layout.sides(rig))):
        for point, *_ in plan.sites:
            screen = rig.screen(point.screen)
            half = layout.half_px(screen, plan.radius_mm)
            assert half <= point.x_px < screen.size_px[0] - half
            assert half <= point.y_px < screen.size_px[1] - half
        assert min(map(len, plan.choices.values())) >= (3 if plan.procedure == "patch" else 2)


def test_cycles_per_degree_follow_the_eye(nursery):
    site = min(nursery.easel("patch").plan.sites, key=lambda site: abs(site.bearing))
    assert site.px_per_deg((0, 0, 840)) == pytest.approx(62.9, abs=0.1)
    assert site.px_per_deg((0, 0, 550)) == pytest.approx(41.2, abs=0.1)
    assert site.px_per_deg((0, 300, 520)) == pytest.approx(44.9 / math.cos(math.radians(30)), abs=0.1)
