"""True onsets: the pairing of flips with edges, and the whole way through the simulated box."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gazerig_protocol.messages.acquisition import Trigger
from gazerig_protocol.messages.stimulus import Stimulus
from gazerig_sim.room import DISPLAY_LAG_NS
from gazerig_stimulus.display import Patch, open_display
from gazerig_stimulus.photodiode import OnsetMatcher
from gazerig_stimulus.script import View
from support.rigs import tiny_live_rig

PERIOD_NS, LAG_NS = 16_666_667, 21_000_000


@given(fates=st.lists(st.sampled_from([0, 0, 0, 1, 2, None]), max_size=7))
def test_each_change_gets_its_own_light_and_lateness(reference_rig, fates):
    matcher, onsets, fates = OnsetMatcher(reference_rig.screens[0]), [], [0] * 8 + fates
    for number, late in enumerate(fates):
        flip_ns, white = number * 100_000_000, bool(number % 2)
        matcher.flipped(Stimulus(t_ns=flip_ns - 5, phase="any", target=None, patch=white), flip_ns)
        if late is not None:
            lit_ns = flip_ns + LAG_NS + late * PERIOD_NS
            edge = Trigger(t_ns=lit_ns, line="photodiode", level=white, t_uncertainty_ns=0, box_ticks=0)
            onsets += matcher.seen(edge)
    onsets += matcher.overdue(10**12)
    assert [onset.stimulus_ns for onset in onsets] == [n * 100_000_000 - 5 for n in range(len(fates))]
    assert [None if onset.lag_ns is None else onset.missed_flips for onset in onsets] == fates


def test_the_patch_is_drawn_in_its_corner_of_its_screen(reference_rig):
    with open_display(reference_rig.screens, "offscreen") as display:
        (canvas,) = display.canvases
        area = canvas.panes[1].area
        for white in (True, False):
            canvas.draw(View("any"), None, Patch("middle", "bottom-right", 60, white))
            canvas.renderer.set_viewport(None)
            picture = canvas.renderer.to_surface()
            assert picture.get_at((area.right - 2, area.bottom - 2)).r == 255 * white
            assert picture.get_at((area.left + 1, area.bottom - 2)).r == 128


def test_the_simulated_screens_lag_is_measured():
    with tiny_live_rig(lambda document: document.update(photodiode={"screen": "middle"})) as live:
        done = live.run("gazerig", "stimulus", "lag", "--flips", 12, "--offscreen", "--json")
    lag = json.loads(done.stdout)
    assert lag["unseen"] < 6  # A stalled simulator lights late or not at all, and never early.
    assert lag["least_ms"] == pytest.approx(DISPLAY_LAG_NS / 1e6, abs=3)
