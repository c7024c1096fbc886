import math

import pytest

from gazerig_daemon.settings import initial, objection
from gazerig_protocol.messages.acquisition import Settings
from gazerig_protocol.rig import LedSafety

ALL = (tuple(range(8)),)


def rated(rig, distance_mm=300, area_mm2=1):
    safety = LedSafety(
        radiant_intensity_w_sr=0.3,
        emitter_area_mm2=area_mm2,
        wavelength_nm=850,
        closest_distance_mm=distance_mm,
    )
    return rig.model_copy(update={"led_safety": safety})


def test_unrated_leds_start_dark_and_cannot_be_lit(reference_rig):
    assert initial(reference_rig).led_patterns == ((),)
    assert objection(reference_rig, initial(reference_rig)) is None
    assert "led_safety" in objection(reference_rig, Settings(30, 1000, 0, ((), (3,))))
    assert initial(rated(reference_rig)).led_patterns == ALL


def test_the_budget_is_a_tenth_of_the_corneal_limit(reference_rig):
    """Eight LEDs of 0.3 W/sr give 60 W/m2 at 200 mm, and 10.8 at 2 ms and 90 Hz."""
    rig = rated(reference_rig, 200)
    assert "10.8 W/m2" in objection(rig, Settings(90, 2000, 0, ALL))
    assert objection(rig, Settings(90, 1800, 0, ALL)) is None
    assert objection(rig, Settings(90, 2000, 0, (*ALL, ()))) is None


def test_leds_must_be_safe_when_stuck_on_however_few_are_used(reference_rig):
    gentle = Settings(5, 100, 0, ((0,),))
    assert "stuck on" in objection(rated(reference_rig, 150), gentle)
    assert "601 kW/m2/sr at the retina" in objection(rated(reference_rig, area_mm2=0.25), gentle)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        (Settings(math.nan, 2000, 0, ALL), "rate"),
        (Settings(0, 2000, 0, ALL), "rate"),
        (Settings(30, 4001, 0, ALL), "exposure"),
        (Settings(90, 3000, 0, ALL), "at most 2778 us"),
        (Settings(30, 2000, math.inf, ALL), "gain"),
        (Settings(30, 2000, 0, ()), "patterns"),
        (Settings(30, 2000, 0, ALL * 9), "patterns"),
        (Settings(30, 2000, 0, ((8,),)), "channels"),
    ],
)
def test_impossible_settings_are_refused_with_the_reason(reference_rig, settings, cause):
    assert cause in objection(rated(reference_rig), settings)
