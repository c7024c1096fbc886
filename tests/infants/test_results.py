"""Gamma tables, norms and the printable page."""

import pytest
from msgspec.structs import replace
from typer.testing import CliRunner

from gazerig.cli.main import app
from gazerig_dataset import RecordingError
from gazerig_dataset.acuity import render
from gazerig_dataset.acuity.norms import norm_for
from gazerig_deploy.rigs import INFANT
from gazerig_protocol.errors import GazerigError
from gazerig_protocol.messages.acuity import Child, logmar
from gazerig_protocol.rigfile import dump_rig, load_rig
from gazerig_sim.infant import draw_infant
from support.recordings import writing

READINGS = tuple((code, round(0.3 + 200 * (code / 255) ** 2.2, 2)) for code in range(0, 256, 15))
TABLE = "code,cd/m2\n" + "".join(f"{code},{cd_m2}\n" for code, cd_m2 in READINGS)


def run(*arguments):
    return CliRunner().invoke(app, ["acuity", *map(str, arguments)], catch_exceptions=False).output


def enter(folder, table, screen="left"):
    (folder / "table.csv").write_text(table, newline="")
    return run("gamma", screen, "--config", folder / "rig.yaml", "--readings", folder / "table.csv")


@pytest.mark.parametrize(
    "table",
    [
        TABLE,
        "\ufeff" + TABLE.replace("\n", "\r\n").removeprefix("code,cd/m2"),
        "Left screen, 3 May\n\n" + TABLE.replace(",", ";").replace(".", ",") + ";\n",
        TABLE.replace(",", "\t"),
        TABLE.replace(",", "  "),
        "".join(f"{cd_m2},{code},checked\n" for code, cd_m2 in READINGS),
        "".join(f'"{code}","{cd_m2}"\n'.replace(".", ",") for code, cd_m2 in reversed(READINGS)),
    ],
)
def test_readings_are_entered_however_they_were_saved(tmp_path, table):
    (tmp_path / "rig.yaml").write_text(INFANT.read_text())
    assert "mid-grey at code 186" in enter(tmp_path, table)
    assert [screen.luminance for screen in load_rig(tmp_path / "rig.yaml").screens] == [READINGS, None]


def test_a_rig_file_keeps_its_encoding(tmp_path):
    (tmp_path / "rig.yaml").write_text("# 5.5 µm\n" + INFANT.read_text(), "utf-16")
    enter(tmp_path, TABLE)
    assert (tmp_path / "rig.yaml").read_text("utf-16").startswith("# 5.5 µm")
    assert load_rig(tmp_path / "rig.yaml").screens[0].luminance == READINGS


def test_the_rig_file_keeps_its_comments_and_new_readings_replace_old(tmp_path, nursery):
    for text in INFANT.read_text(), dump_rig(nursery.rig) + "# Mine.\n":
        (path := tmp_path / "rig.yaml").write_text(text)
        for table, screen in (TABLE.replace("200.3", "210"), "right"), (TABLE, "left"), (TABLE, "right"):
            enter(tmp_path, table, screen)
        assert load_rig(path).screen("left").luminance == load_rig(path).screen("right").luminance == READINGS
        assert all(line in path.read_text() for line in text.splitlines() if "#" in line)


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        (TABLE.replace(".", ","), "Line 2"),
        (TABLE.replace("120,", "120,1"), "code 135 is no brighter than code 120"),
        (TABLE.replace("255,", "254,"), "to code 255"),
        (TABLE + "15,3\n", "two readings for code 15"),
        ("0,1\n255,200\n", "32 codes apart"),
        ("", "from code 0"),
    ],
)
def test_bad_readings_are_refused_and_change_nothing(tmp_path, table, cause):
    (tmp_path / "rig.yaml").write_text(INFANT.read_text())
    with pytest.raises(GazerigError, match=cause):
        enter(tmp_path, table)
    assert (tmp_path / "rig.yaml").read_text() == INFANT.read_text()


def test_norms_go_by_corrected_age_and_by_eye():
    assert norm_for(Child(6)) == pytest.approx((7.44, 3.38))
    assert norm_for(Child(6, eye="left")) == pytest.approx((7.18, 2.78))
    assert norm_for(Child(6, weeks_early=8.7)) == pytest.approx(norm_for(Child(4)), rel=0.01)
    assert norm_for(Child(60)).lower_cpd is norm_for(Child(1, eye="left")).lower_cpd is None
    assert (logmar(30), logmar(3)) == (0, 1)


def test_one_page_shows_both_eyes_of_one_child(nursery, tmp_path):
    tests = [
        replace(nursery.test(draw_infant(1, 9, cpd, patched)), subject="<b>Ann", began_ns=patched)
        for cpd, patched in ((40, 0), (0, 1))
    ]
    for number, test in enumerate(tests):
        with writing(tmp_path / str(number), nursery.rig) as writer:
            writer.add(replace(test, t_ns=0, trials=(), ending=None))
            writer.add(replace(test, seq=1))
    run("report", tmp_path / "0", tmp_path / "1", "--out", out := tmp_path / "page.html")
    page = out.read_text()
    for words in (
        "Right eye",
        "At least",
        "Left eye",
        "No result",
        "Ventura",
        "not a diagnosis",
        "&lt;b&gt;Ann",
    ):
        assert words in page
    assert "cut off" not in page
    assert out.stat().st_mode & 0o077 == 0
    with pytest.raises(RecordingError, match="never overwrites"):
        run("report", tmp_path / "0", "--out", out)
    with pytest.raises(RecordingError, match="2 subjects"):
        render([tests[0], replace(tests[1], subject="Bob")])
