"""Real windows on a virtual X server, checked in screenshots."""

import os
import shutil
import subprocess
import sys
import threading
import time
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from PIL import ImageGrab

from gazerig.processes import halt, launched
from gazerig_protocol.bus import Publisher, Subscriber
from gazerig_protocol.commands import Commander
from gazerig_protocol.errors import Refused
from gazerig_protocol.messages.gaze import ScreenPoint
from gazerig_protocol.messages.stimulus import Abort, Identify, Pause, RunTargets, ShowCursor, Stimulus
from gazerig_protocol.rigfile import dump_rig, load_rig
from gazerig_stimulus.display import open_display
from gazerig_stimulus.outputs import bind, parse_outputs
from gazerig_stimulus.script import StimulusError
from infants.nursery import Nursery
from support.recordings import bundle, fake_daemon, gaze, small_rig
from support.rigs import eventually

MONITORS = """Monitors: 3
 0: +*DP-2 2560/597x1440/336+2560+0  DP-2
 1: +DP-1 2560/597x1440/336+0+0  DP-1
 2: +DP-3 2560/597x1440/336+5120+0  DP-3
"""
CONNECTORS = """Screen 0: minimum 320 x 200, current 7680 x 1440, maximum 16384 x 16384
DP-1 connected 2560x1440+0+0 (normal left inverted right x axis y axis) 597mm x 336mm
   2560x1440     59.95*+ 143.91
   1920x1080     60.00    50.00
HDMI-1 disconnected (normal left inverted right x axis y axis)
DP-2 connected primary 2560x1440+2560+0 (normal left inverted right x axis y axis) 597mm x 336mm
   2560x1440     59.95*+ 143.91
DP-3 connected 2560x1440+5120+0 (normal left inverted right x axis y axis) 597mm x 336mm
   2560x1440     59.95*+
"""
LEFT_PX = {"left": 1280, "middle": 0, "right": 640}  # On the desktop, and not in the rig's order.


def test_outputs_are_bound_by_name(reference_rig):
    outputs = bind(reference_rig.screens, parse_outputs(MONITORS, CONNECTORS))
    assert [output.position_px for output in outputs] == [(0, 0), (2560, 0), (5120, 0)]


@pytest.mark.parametrize(
    ("before", "after", "fault"),
    [
        ("DP-3", "HDMI-2", "right: there is no output DP-3, only DP-2, DP-1, HDMI-2"),
        ("2560/597x1440/336+0", "1920/597x1080/336+0", "left: DP-1 has 1920 x 1080 pixels"),
        ("59.95*+ 143.91\nDP-3", "59.95 + 143.91*\nDP-3", "middle: DP-2 refreshes at 143.91 Hz"),
        ("   2560x1440     59.95*+\n", "   3840x2160  60.00 +\n   2560x1440  59.95*\n", "native 3840 x 2160"),
        ("   2560x1440     59.95*+\n", "   3840x2160  60.00*+\n", "right: DP-3 is scaled"),
        ("336+5120", "336+0", "left: DP-1 overlaps DP-3"),
    ],
)
def test_a_mismatch_is_refused(reference_rig, before, after, fault):
    with pytest.raises(StimulusError, match=fault):
        bind(
            reference_rig.screens,
            parse_outputs(MONITORS.replace(before, after), CONNECTORS.replace(before, after)),
        )


@pytest.fixture(scope="module")
def rig():
    rig = small_rig()
    screens = tuple(screen.model_copy(update={"size_px": (640, 360)}) for screen in rig.screens)
    return rig.model_copy(update={"screens": screens, "imu": None})


@pytest.fixture(scope="module")
def desktop(rig):
    if not (all(map(shutil.which, ("Xvfb", "xrandr", "xdotool")))):
        pytest.skip("real windows are tested with Xvfb, xrandr and xdotool")
    command = ["Xvfb", "-displayfd", "1", "-screen", "0", "1920x360x24", "-nolisten", "tcp", "-noreset"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
        try:
            environment = {"DISPLAY": f":{int(server.stdout.readline())}"}
            for screen in rig.screens:
                place = f"640/597x360/336+{LEFT_PX[screen.name]}+0"
                subprocess.run(
                    ["xrandr", "--setmonitor", screen.output, place, "none"],
                    env=os.environ | environment,
                    check=True,
                )
            yield environment
        finally:
            server.terminate()


def centre_of(desktop, wanted):
    """The middle of the pixels that `wanted` picks out of a screenshot, or None."""
    rows, columns = np.nonzero(wanted(np.asarray(ImageGrab.grab(xdisplay=desktop["DISPLAY"])).astype(int)))
    return (columns.mean(), rows.mean()) if len(rows) else None


def type_key(desktop, key):
    subprocess.run(["xdotool", "mousemove", "300", "100", "key", key], env=os.environ | desktop, check=True)


def test_targets_and_the_cursor_appear_at_their_pixels(runtime, rig, desktop):
    def send_gaze_and_look():
        inference.publish(gaze(bundle(rig, 0), point=ScreenPoint("left", 100, 250)))
        return centre_of(desktop, lambda rgb: rgb[..., 0] - rgb[..., 2] > 200) == pytest.approx(
            (1380, 250), abs=0.3
        )

    def ask_for_targets():
        with Commander(runtime) as asker, pytest.raises(Refused, match="stopped"):
            asker.call(RunTargets(600, record=False))
        ended.set()

    def target_is_where_it_was_announced():
        shown.extend(stimuli.drain())
        target = shown[-1].target if shown else None
        place = target and (LEFT_PX[target.screen] + target.x_px, target.y_px)
        return place and centre_of(desktop, lambda rgb: rgb[..., 0] - rgb[..., 2] > 200) == pytest.approx(
            place, abs=0.3
        )

    shown, ended = [], threading.Event()
    with (
        fake_daemon(runtime, rig, streaming=False),
        Publisher(runtime, "inference") as inference,
        Subscriber(runtime, Stimulus) as stimuli,
        Commander(runtime) as commander,
        launched("gazerig", "stimulus", "serve", env=os.environ | desktop) as server,
    ):
        eventually(lambda: runtime.is_running("stimulus"))
        commander.call(ShowCursor(), 30)
        eventually(send_gaze_and_look)
        asked_ns = time.monotonic_ns()
        threading.Thread(target=ask_for_targets, daemon=True).start()
        eventually(target_is_where_it_was_announced)
        assert asked_ns < shown[-1].t_ns <= shown[-1].sent_ns
        with pytest.raises(Refused, match="busy"):
            commander.call(Identify(1))
        commander.call(Pause(), 30)
        eventually(lambda: centre_of(desktop, lambda rgb: rgb[..., 0] != 128) is None)
        type_key(desktop, "p")
        eventually(target_is_where_it_was_announced)
        assert [stimulus.phase for stimulus in shown[-3:]] == ["targets", "paused", "targets"]
        type_key(desktop, "space")
        eventually(
            lambda: target_is_where_it_was_announced() and shown[-1].target != shown[-2].target is not None
        )
        commander.call(Abort(), 30)
        assert ended.wait(30)
        eventually(lambda: centre_of(desktop, lambda rgb: rgb[..., 0] != 128) is None)
        assert halt(server) == 0


def run(*arguments, env):
    with launched(
        "gazerig", "stimulus", *arguments, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    ) as process:
        return process.communicate()[0].decode(), process.returncode


def test_identify_names_the_outputs_and_checks_them(runtime, rig, desktop, tmp_path):
    (tmp_path / "rig.yaml").write_text(dump_rig(rig))
    text, status = run(
        "identify", "--seconds", 0.1, "--config", tmp_path / "rig.yaml", env=os.environ | desktop
    )
    assert (status, "DP-1, 640 x 360: left" in text) == (0, True)
    text, status = run("identify", "--seconds", 0.1, "--config", "reference", env=os.environ | desktop)
    assert (status, "DP-1 has 640 x 360 pixels, not 2560 x 1440" in text) == (1, True)


def test_no_display_is_an_error_unless_asked_for(runtime, rig, desktop):
    blind = {name: value for name, value in os.environ.items() if "DISPLAY" not in name}
    with fake_daemon(runtime, rig, streaming=False):
        text, status = run("serve", env=blind)
        assert (status, "--offscreen" in text) == (1, True)
        for flag, environment in (("--offscreen", blind), ("--window", blind | desktop)):
            assert run("targets", "--seconds", 1, "--no-record", flag, env=environment) == (
                "Captured 0 presses.\n",
                0,
            )


def test_a_grating_reaches_the_screen_code_for_code(rig, desktop):
    easel = Nursery(rig).easel("patch")
    view = easel.grating(easel.plan.sites[4], 5.04)
    (x, y, size, _), figure = view.artwork.box_px, view.artwork.figure
    with mock.patch.dict(os.environ, desktop), open_display(rig.screens, "screens") as display:
        for elapsed_s in 0, 0.15, 1:
            wanted = np.zeros((360, 1920, 1), np.uint8)  # The screens that are not used are black.
            wanted[:, :640] = view.artwork.backgrounds["middle"]
            wanted[y : y + size, x : x + size, 0] = figure.pixels(figure.frame_at(elapsed_s))

            def is_shown(elapsed_s=elapsed_s, wanted=wanted):
                display.read_keys()
                display.present(view, elapsed_s=elapsed_s)
                return (np.asarray(ImageGrab.grab(xdisplay=desktop["DISPLAY"])) == wanted).all()

            eventually(is_shown)


def test_a_photometer_is_asked_for_each_grey_that_the_screen_shows(runtime, rig, desktop, tmp_path):
    (path := tmp_path / "rig.yaml").write_text(dump_rig(rig))
    command = [Path(sys.executable).with_name("gazerig"), "acuity", "gamma", "right", "--config", path]
    with subprocess.Popen(command, env=os.environ | desktop, stdin=subprocess.PIPE, text=True) as process:
        try:
            for code in range(0, 256, 15):
                eventually(
                    lambda code=code: (
                        ImageGrab.grab(xdisplay=desktop["DISPLAY"]).getpixel((700, 9))[0] == code
                    )
                )
                print("oops", f"{code},5", sep="\n", file=process.stdin, flush=True)
        finally:
            process.stdin.close()
    assert load_rig(path).screen("right").luminance == tuple((code, code + 0.5) for code in range(0, 256, 15))
