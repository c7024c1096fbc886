import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gazerig_deploy.rigs import REFERENCE, SHIPPED
from gazerig_protocol.errors import RigFileError
from gazerig_protocol.rig import Section
from gazerig_protocol.rigfile import dump_rig, load_rig

TEXT = REFERENCE.read_text()


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    path = tmp_path_factory.mktemp("rig") / "rig.yaml"

    def load(content):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_rig(path)

    return load


def faults(load, content):
    with pytest.raises(RigFileError) as refusal:
        load(content)
    return str(refusal.value)


@pytest.mark.parametrize("path", SHIPPED.values())
def test_shipped_rigs_survive_being_written_out(load, path):
    rig = load_rig(path)
    assert load(dump_rig(rig)) == rig
    assert not rig.simulated and rig.led_safety is None and rig.geometry == "drawn"


def test_the_reference_screens_meet_and_face_the_subject(reference_rig):
    left, middle, right = reference_rig.screens
    assert left.point_mm(2559.5, 0) == pytest.approx(middle.point_mm(-0.5, 0), abs=0.1)
    assert right.point_mm(-0.5, 1439) == pytest.approx(middle.point_mm(2559.5, 1439), abs=0.1)
    assert middle.point_mm(0, 0)[:2] == pytest.approx((-298.4, 167.9), abs=0.1)


def test_a_camera_sees_the_subjects_right_on_the_images_left(infant_rig):
    camera = infant_rig.cameras[0]

    def project(point_mm):
        x, y, z = camera.intrinsics @ (np.subtract(point_mm, camera.position_mm) @ camera.rotation)
        return x / z, y / z

    assert project(camera.aim_mm) == pytest.approx((639.5, 511.5))
    x, y = project((30, 20, 500))
    assert x < 639 and y < 511


def test_every_fault_is_listed_by_key(load):
    text = TEXT.replace("exposure_us", "exposure").replace("rate_hz: 90", "rate_hz: fast")
    text = (
        text.replace("channel: 7", "channel: 9").replace("    output: DP-2\n", "").replace("z: back", "z: up")
    )
    listed = faults(load, text + "name: again\n").splitlines()[1:]
    assert sorted(line.split(":")[0].strip() for line in listed) == [
        "acquisition.exposure",
        "acquisition.rate_hz",
        "imu.mount",
        "leds[7].channel",
        "name",
        "screens[1].output",
    ]
    assert "did you mean exposure_us?" in "".join(listed)


@pytest.mark.parametrize("key", sorted(set(re.findall(r"^[^#\n]*?(\w+): ", TEXT, re.MULTILINE))))
def test_a_mistyped_key_is_never_ignored(load, key):
    assert f"{key}x" in faults(load, re.sub(rf"\b{key}: (?!x to)", f"{key}x: ", TEXT, count=1))


def test_a_repeat_is_listed_beside_other_faults_of_its_list(load):
    text = TEXT.replace("17000002", "17000001").replace("f_number: 5.6}", "f_number: -1}", 1)
    listed = faults(load, text)
    assert "serial '17000001' is used twice" in listed and "cameras[0].lens.f_number" in listed


@pytest.mark.parametrize(
    "saved",
    [
        TEXT.encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        TEXT.replace(": drawn", ": DRAWN").replace(": up", ": Up"),
        TEXT.replace("\n", "\r\n"),
        "---\n" + TEXT + "\n\n",
    ],
)
def test_files_as_editors_save_them(load, saved, reference_rig):
    assert load(saved) == reference_rig


def test_scalars_mean_what_their_key_needs(load):
    rig = load(
        TEXT.replace('"17000001"', "01234567").replace("name: left", "name: no").replace(": 2000", ": 2e3")
    )
    assert (rig.cameras[0].serial, rig.cameras[0].name, rig.acquisition.exposure_us) == (
        "01234567",
        "no",
        2000,
    )


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "the file: should be a section"),
        ("a: [1", "not valid YAML"),
        ("a:\n\tb: 1", "Line 2 has a tab"),
        ("a:\xa01\nb: 2", "Line 1 has a no-break space"),
        ("a: \0", "not plain text"),
        ("a: " + "[" * 50_000, "nests"),
        ("a: &a [*a]", "nests"),
        ("a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)), "repeats"),
        ("#" * 300_000, "KiB"),
        (TEXT.replace("rate_hz: 90", "rate_hz: nan"), "acquisition.rate_hz"),
        (TEXT.replace("version: 1", "version: 2"), "version"),
    ],
    ids=range(11),
)
def test_files_that_are_no_rig(load, content, cause):
    assert cause in faults(load, content)


@given(st.integers(0, len(TEXT)), st.integers(0, 30), st.text(":-[]{}&*!#,\n\t 0ax'\"?", max_size=6))
def test_any_slip_is_a_rig_or_a_refusal(load, at, cut, typed):
    try:
        rig = load(TEXT[:at] + typed + TEXT[at + cut :])
    except RigFileError as error:
        assert "try again" in str(error)
    else:
        assert load(dump_rig(rig)) == rig


def test_the_manual_names_every_key():
    page = (Path(__file__).parents[2] / "docs/rig-file.md").read_text()
    assert not [
        key for kind in Section.__subclasses__() for key in kind.model_fields if f"{key}`" not in page
    ]
