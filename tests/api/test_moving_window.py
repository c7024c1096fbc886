"""The moving window, and the real pointer, on a virtual X server."""

import os
import subprocess

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ImageGrab

import gazerig
from gazerig.moving_window import COLUMNS, LINES, paginate, read_text
from gazerig.pointer import Pointer
from gazerig.processes import launched
from gazerig_protocol.messages.acquisition import Marker
from support.desktop import virtual_desktop
from support.rigs import eventually

TEXT = "Café au lait,\nplease.\n\nPage two."


@given(st.text(st.sampled_from("ab \n\r\t")).map(lambda text: 40 * text))
def test_pages_hold_every_letter_and_fit_the_screen(text):
    pages = paginate(text)
    assert "".join("".join(map("".join, pages)).split()) == "".join(text.split())
    assert all(0 < len(page) <= LINES and max(map(len, page)) <= COLUMNS for page in pages)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r", " \n"])
def test_a_text_reads_the_same_however_it_was_saved(tmp_path, encoding, newline):
    (tmp_path / "text").write_bytes(TEXT.replace("\n", newline).encode(encoding))
    assert paginate(read_text(tmp_path / "text")) == [["Café au lait, please."], ["Page two."]]


@pytest.mark.parametrize("data", [b" \n", TEXT.encode("cp1252"), TEXT.encode("utf-16-le")])
def test_what_is_not_plainly_text_is_refused(tmp_path, data):
    (tmp_path / "text").write_bytes(data)
    with pytest.raises(gazerig.GazerigError, match="UTF-8"):
        read_text(tmp_path / "text")


def test_without_a_display_the_mouse_says_what_to_do(monkeypatch):
    monkeypatch.delenv("DISPLAY", raising=False)
    with pytest.raises(gazerig.GazerigError, match="pass a function"):
        gazerig.connect(mouse=True)


def test_at_a_desk_the_screen_is_the_monitor_and_gaze_is_the_pointer():
    with virtual_desktop(1280, 720), gazerig.connect(mouse=True) as rig:
        subprocess.run(["xdotool", "mousemove", "300", "100"], check=True)
        assert rig.screen().size_px == (1280, 720)
        eventually(lambda: (gaze := rig.latest_gaze()) and (gaze.point.x_px, gaze.point.y_px) == (300, 100))


def test_only_the_letters_round_the_pointer_show_and_each_move_is_recorded(tmp_path, monkeypatch):
    def xdotool(*arguments):
        return subprocess.check_output(["xdotool", *map(str, arguments)], text=True, timeout=60)

    def screenshot():
        return np.asarray(ImageGrab.grab(xdisplay=os.environ["DISPLAY"]))[..., 0]

    def tall_columns():
        """Which letters rise above an x, in the first line."""
        ink = screenshot()[top:, left:] < 60
        found = np.nonzero(ink[60:85, 100:970].any(axis=0))[0] + 100
        return sorted({int((x - 106.7) // 12.194) for x in found})

    (tmp_path / "text").write_text("l" * COLUMNS)
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    arguments = ("stimulus", "moving-window", tmp_path / "text", "--mouse", "--left", 2, "--right", 5)
    with virtual_desktop(1280, 720), launched("gazerig", *arguments) as experiment, Pointer() as pointer:
        eventually(lambda: screenshot().any())
        top, left = np.argwhere(screenshot())[0].tolist()
        for column in (20, 41):
            xdotool("mousemove", left + (x := round(106.7 + (column + 0.5) * 12.194)), top + 90)
            assert pointer() == (x, 90) and left > 0
            eventually(lambda column=column: tall_columns() == list(range(column - 2, column + 6)))
        xdotool("mousedown", 3)
        assert pointer() is None
        xdotool("mouseup", 3, "key", "space")
        assert experiment.wait(60) == 0
    (folder,) = (tmp_path / "gazerig" / "recordings").iterdir()
    texts = [marker.text for marker in gazerig.open(folder).messages(Marker)]
    assert texts[:2] == ["page 1", f"line 0 256.0 144.0 2048.0 144.0 {'l' * COLUMNS}"]
    assert texts[-3:] == ["window 0 20", "window 0 41", "page 1 end"]
