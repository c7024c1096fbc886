import math

import numpy as np

from gazerig_protocol.messages.acquisition import Marker
from gazerig_protocol.messages.gaze import EyeGaze, EyeView
from gazerig_recorder.allowance import Allowance
from gazerig_recorder.selection import Captures, Eyes
from support.recordings import bundle, gaze, time_of

BOXES = (1100, 900, 200, 150), (700, 900, 200, 150)


def seeing(header, camera="middle", boxes=BOXES):
    origins = (-32.0, 0.0, 600.0), (32.0, 0.0, 600.0)
    left, right = (
        EyeGaze(None, origin_mm=origin, views=(EyeView(camera, box, None, ()),)) if box else EyeGaze("no_eye")
        for box, origin in zip(boxes, origins, strict=True)
    )
    return gaze(header, left=left, right=right)


def holds(boxes, x, y):
    return any(left <= x < left + width and top <= y < top + height for left, top, width, height in boxes)


def test_a_capture_is_the_nearest_bundle_whether_marked_early_or_late(reference_rig):
    captures, kept = Captures(), []
    marks = {2: time_of(5) + 6_000_000, 7: time_of(1) - 4_000_000, 8: time_of(1), 9: time_of(99)}
    for pulse in range(10):
        kept += captures.offer(bundle(reference_rig, pulse))
        kept += captures.offer(Marker(t_ns=marks.get(pulse, time_of(pulse)), text="", capture=pulse in marks))
    kept += captures.overdue(math.inf)
    assert [keep.bundle.pulse for keep in kept if keep.camera == "left"] == [6, 1, 9]


def test_eyes_keeps_whole_frames_each_second_and_while_the_eyes_are_lost(reference_rig):
    eyes, kept = Eyes(reference_rig), []
    for pulse in range(200):
        header = bundle(reference_rig, pulse)
        sample = seeing(header, boxes=(None, None)) if pulse in (20, 21) else seeing(header)
        messages = [header] if pulse in (22, 199) else [header, sample][:: (-1) ** pulse]
        for message in messages:
            kept += eyes.offer(message)
    kept += eyes.overdue(time_of(300))
    middle = [keep for keep in kept if keep.camera == "middle"]
    assert [keep.bundle.pulse for keep in middle] == list(range(200))
    assert [keep.bundle.pulse for keep in middle if not keep.boxes] == [0, 20, 21, 22, 113, 199]
    assert holds(middle[1].boxes, 1080, 880)
    assert not holds(middle[1].boxes, 1000, 950)


def test_eyes_covers_a_lost_eye_and_a_camera_that_the_tracker_skipped(reference_rig):
    rig = reference_rig.model_copy(update={"geometry": "measured"})
    eyes = Eyes(rig)
    for pulse in range(2):
        eyes.offer(header := bundle(rig, pulse))
        kept = {keep.camera: keep.boxes for keep in eyes.offer(seeing(header, boxes=(BOXES[0], None)))}
    assert holds(kept["middle"], 700, 950)
    camera = rig.camera("left")
    x, y, depth = camera.intrinsics @ camera.rotation.T @ np.subtract((-32, 0, 600), camera.position_mm)
    assert holds(kept["left"], x / depth, y / depth)
    assert not holds(kept["left"], x / depth, y / depth + 400)


def compressed_cores(cores, used_by_others):
    """Offer 270 frames a second that cost 4 ms each, and see how much CPU goes into them."""
    allowance, idle_s, spent_s = Allowance(cores, 0, 0), 0, 0
    for frame in range(1, 2701):
        cost_s = 0.004 * allowance.grant(4 << 20)
        if cost_s:
            allowance.spent(4 << 20, cost_s)
        spent_s += cost_s
        idle_s += (cores - used_by_others) / 270 - cost_s
        if allowance.due(frame / 270):
            allowance.refill(frame / 270, idle_s)
    return spent_s / 10


def test_compression_takes_only_what_is_idle():
    assert compressed_cores(16, 3) > 1.0
    assert 0.4 < compressed_cores(2, 1) < 0.6
    assert compressed_cores(2, 2) < 0.1
