import json
import os
import shutil
import stat

import msgpack
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mcap.reader import NonSeekingReader, make_reader

from gazerig_dataset import Recording, RecordingError, pictures, writer
from gazerig_dataset.layout import FRAMES, MESSAGES
from gazerig_dataset.verify import verify
from gazerig_protocol.messages.acquisition import Bundle
from support.recordings import add_bundle, bundle, pixels, small_rig, time_of, write_session, writing

RIG = small_rig()
PULSES = 300


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return write_session(tmp_path_factory.mktemp("format") / "session", RIG, PULSES)


def altered(original, kind, change):
    copy = original.with_name("copy")
    shutil.rmtree(copy, ignore_errors=True)
    shutil.copytree(original, copy)
    kind.path(copy, 0).write_bytes(change(bytearray(kind.path(original, 0).read_bytes())))
    return Recording(copy)


def sound_pulses(recording):
    """The pulses that can be read, each checked against what was written."""
    pulses = []
    for stored in recording.bundles():
        assert stored.header == bundle(RIG, stored.pulse)
        for camera in RIG.cameras if stored.pulse % 10 == 0 else ():
            assert np.array_equal(stored.frames[camera.name], pixels(camera, stored.pulse))
        pulses.append(stored.pulse)
    return pulses


@given(
    st.lists(st.tuples(st.integers(1, 70), st.integers(1, 70)), min_size=1, max_size=3), st.integers(0, 99)
)
def test_compression_is_lossless_for_any_shapes(shapes, seed):
    chance = np.random.default_rng(seed)
    image = chance.integers(0, 256 if seed % 2 else 4, (80, 240), np.uint8)
    image[chance.random(image.shape) < 0.001] = 255
    boxes = tuple((80 * n, n, width, height) for n, (width, height) in enumerate(shapes))
    regions = [image[y : y + h, x : x + w] for x, y, w, h in boxes]
    encoding, data = pictures.compress(regions)
    read = pictures.Picture("a", 0, 240, 80, boxes, encoding, memoryview(data)).image()
    expected = np.zeros_like(image)
    for x, y, w, h in boxes:
        expected[y : y + h, x : x + w] = image[y : y + h, x : x + w]
    assert np.array_equal(read, expected)


def test_flat_skin_with_two_levels_of_noise_shrinks_enough():
    image = np.random.default_rng(0).normal(110, 2, (1024, 1024)).round().astype(np.uint8)
    encoding, data = pictures.compress([image])
    assert image.size / len(data) > 2.3
    read = pictures.Picture("a", 0, 1024, 1024, ((0, 0, 1024, 1024),), encoding, memoryview(data)).image()
    assert (encoding, np.array_equal(read, image)) == ("rows+nibbles+zstd", True)


def test_the_stock_readers_agree_with_ours(original):
    for kind, topic in ((MESSAGES, "bundle"), (FRAMES, "frames/left")):
        for open_reader in (make_reader, NonSeekingReader):
            with kind.path(original, 0).open("rb") as file:
                records = list(open_reader(file, validate_crcs=True).iter_messages([topic]))
            maps = [msgpack.unpackb(message.data) for *_, message in records]
            assert [fields["pulse"] for fields in maps] == list(range(PULSES))
    assert maps[7]["data"] == pixels(RIG.cameras[0], 7).tobytes()


def test_a_clean_recording_is_whole(original):
    verdict = verify(Recording(original))
    assert (verdict.whole, verdict.bundles, verdict.lost) == (True, PULSES, 0)
    assert verdict.accounts["imu"].stored == 4 * PULSES
    assert sound_pulses(Recording(original)) == list(range(PULSES))


@given(st.sampled_from([MESSAGES, FRAMES]), st.floats(0, 1, exclude_max=True), st.booleans())
def test_a_cut_or_zeroed_tail_keeps_every_chunk_before_it(original, kind, share, zeroed):
    size = kind.path(original, 0).stat().st_size
    at = int(share * size)
    recording = altered(original, kind, lambda data: data[:at] + bytes(size - at if zeroed else 0))
    whole = Recording(original)
    topics = ["bundle"] if kind is MESSAGES else [f"frames/{camera.name}" for camera in RIG.cameras]
    shelf = whole.message_shelf if kind is MESSAGES else whole.frame_shelf
    due = min(
        sum(c.messages for c in shelf.chunks(channel) if c.offset + c.chunk_bytes + c.index_bytes <= at)
        for channel in map(whole.manifest.topics.index, topics)
    )
    assert sound_pulses(recording)[:due] == list(range(due))
    assert not verify(recording).whole


@given(st.sampled_from([MESSAGES, FRAMES]), st.integers(0, 10**6), st.integers(1, 255), st.booleans())
def test_a_damaged_byte_is_named_and_costs_at_most_its_chunk(original, kind, place, flip, unclosed):
    def damage(data):
        data[place * 7919 % len(data)] ^= flip
        return data[:-1] if unclosed else data

    recording = altered(original, kind, damage)
    verdict, pulses = verify(recording), sound_pulses(recording)
    assert any(kind.path(original, 0).name in fault for fault in verdict.faults)
    assert len(pulses) == verdict.bundles >= PULSES - 92


def test_every_byte_of_a_block_and_of_the_ending_is_watched(tmp_path):
    with writing(tmp_path / "r", RIG, "none") as out:
        out.add(bundle(RIG, 0))
    recording = Recording(tmp_path / "r")
    start = next(recording.message_shelf.chunks(recording.manifest.topics.index("bundle"))).offset - 30
    size = MESSAGES.path(recording.folder, 0).stat().st_size
    for at in [*range(start, start + 100), *range(size - 45, size)]:
        damaged = altered(
            recording.folder, MESSAGES, lambda d, at=at: d[:at] + bytes([d[at] ^ 0x81]) + d[at + 1 :]
        )
        assert not verify(damaged).whole, at


def test_a_damaged_large_frame_is_absent_and_its_neighbours_are_not(tmp_path):
    rig = small_rig(1024, 768, cameras=2)
    whole = Recording(write_session(tmp_path / "r", rig, 3))
    (chunk,) = whole.frame_shelf.chunks(whole.manifest.topics.index("frames/left"), time_of(1), time_of(1))

    def damage(data):
        data[chunk.offset + 5000] ^= 1
        return data

    recording = altered(whole.folder, FRAMES, damage)
    assert [list(stored.frames) for stored in recording.bundles()] == [
        ["left", "middle"],
        ["middle"],
        ["left", "middle"],
    ]
    assert recording.bundle(1).absent == {"left": "not_stored"}
    verdict = verify(recording)
    assert (verdict.bundles, verdict.lost) == (2, 1)
    assert f"frames/left, from t_ns {time_of(1)}" in verdict.faults[0]


def test_any_bundle_is_found_across_segments_and_restarts(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "SEGMENT_CHUNKS", 3)
    with writing(tmp_path / "r", RIG) as out:
        for pulse in range(500, 1200):
            add_bundle(out, RIG, bundle(RIG, pulse))
        for pulse in range(600):
            add_bundle(out, RIG, bundle(RIG, pulse, "b", t_ns=time_of(2000 + pulse)))
    recording = Recording(tmp_path / "r")
    assert len(recording.message_shelf.segments) > 4
    assert recording.runs == ["a", "b"]
    for pulse, run in [(0, "b"), (91, "b"), (499, "b"), (600, "a"), (1199, "a")]:
        found = recording.bundle(pulse)
        assert (found.run, found.pulse) == (run, pulse)
        assert np.array_equal(found.frames["right"], pixels(RIG.cameras[2], pulse))
    assert recording.bundle(550, run="b").t_ns == time_of(2550)
    nearest = [
        recording.bundle(t_ns=t_ns).pulse for t_ns in (0, time_of(700) + 5_000_000, time_of(1900), 2**62)
    ]
    assert nearest == [500, 700, 0, 599]
    with pytest.raises(RecordingError, match="Give a run"):
        recording.bundle(550)
    with pytest.raises(RecordingError, match="no pulse 5000"):
        recording.bundle(5000)
    MESSAGES.path(recording.folder, 1).unlink()
    verdict = verify(Recording(recording.folder))
    assert "messages-000001.mcap is missing." in verdict.faults
    assert verdict.bundles + verdict.lost == 1300


def test_bad_stamps_do_not_spoil_a_recording(tmp_path):
    stamps = {3: 0, 4: -5, 6: time_of(5)}
    with writing(tmp_path / "r", RIG) as out:
        for pulse in range(10):
            add_bundle(out, RIG, bundle(RIG, pulse, t_ns=stamps.get(pulse, time_of(pulse))))
    recording = Recording(tmp_path / "r")
    assert verify(recording).whole
    assert [b.t_ns for b in recording.messages(Bundle)][3:5] == [0, -5]
    assert all(np.array_equal(b.frames["left"], pixels(RIG.cameras[0], b.pulse)) for b in recording.bundles())


@pytest.mark.parametrize(
    ("parent_mode", "folder_mode", "file_mode"),
    [(0o755, 0o700, 0o600), (0o1777, 0o700, 0o600), (0o2770, 0o2770, 0o660), (0o750, 0o2750, 0o640)],
)
@pytest.mark.parametrize("umask", [0, 0o077])
def test_other_users_get_nothing_whatever_the_umask(tmp_path, parent_mode, folder_mode, file_mode, umask):
    tmp_path.chmod(parent_mode)
    before = os.umask(umask)
    try:
        folder = write_session(tmp_path / "new" / "r", RIG, 1)
    finally:
        os.umask(before)
    assert stat.S_IMODE(folder.stat().st_mode) == folder_mode
    assert {stat.S_IMODE(path.stat().st_mode) for path in folder.iterdir()} == {file_mode}


def test_nothing_is_overwritten_and_strangers_are_refused(original, tmp_path):
    with pytest.raises(RecordingError, match="never overwrites"):
        write_session(original, RIG, 1)
    for path in (tmp_path, tmp_path / "absent"):
        with pytest.raises(RecordingError, match="not a recording"):
            Recording(path)
    (tmp_path / "recording.json").write_text(json.dumps({"format": 2}))
    with pytest.raises(RecordingError, match="format 2"):
        Recording(tmp_path)
