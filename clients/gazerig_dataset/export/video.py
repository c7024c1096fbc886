"""One lossless video for each camera, and a table that says which pulse each of its frames is."""

import csv
from contextlib import ExitStack
from fractions import Fraction
from pathlib import Path

import av

from gazerig_dataset.errors import RecordingError
from gazerig_dataset.progress import Progress, tracked
from gazerig_dataset.recording import Recording
from gazerig_protocol.bus import Closeable
from gazerig_protocol.messages.acquisition import Bundle
from gazerig_protocol.ring import Image

_MILLISECOND = Fraction(1, 1000)  # Matroska's unit of time.


class _Video(Closeable):
    def __init__(self, path: Path, rate_hz: float, like: Image) -> None:
        super().__init__()
        self.frames, self._time_ms = 0, -1
        self._file = self._resources.enter_context(av.open(str(path), "w"))
        rate = Fraction(rate_hz).limit_denominator(1001)
        # Level 3 has slices, which are checksummed and encoded on all cores. Every frame is a key frame.
        stream = self._file.add_stream("ffv1", rate, {"level": "3", "g": "1"})
        assert isinstance(stream, av.VideoStream)
        codec, self._encode = stream.codec_context, stream.encode
        codec.height, codec.width = like.shape
        codec.pix_fmt, codec.thread_type, codec.time_base = "gray", "SLICE", _MILLISECOND
        self._resources.callback(lambda: self._file.mux(self._encode(None)))

    def add(self, image: Image, time_ns: int) -> None:
        frame = av.VideoFrame.from_ndarray(image, "gray")
        frame.pts = self._time_ms = max(self._time_ms + 1, round(time_ns / 1e6))
        frame.time_base = _MILLISECOND
        self._file.mux(self._encode(frame))
        self.frames += 1


def write_video(recording: Recording, draft: Path, out: Path, progress: Progress) -> None:
    videos: dict[str, _Video] = {}
    with ExitStack() as files:
        table = csv.writer(files.enter_context((draft / "frames.csv").open("w", newline="")))
        table.writerow(["camera", "frame", "run", "pulse", "t_ns", "time_s"])
        for bundle in tracked(recording.bundles(partial=True), "Encoding", recording.count(Bundle), progress):
            time_ns = bundle.t_ns - recording.first_ns
            for camera, image in bundle.frames.items():
                if camera not in videos:
                    path = draft / f"{recording.rig.camera(camera).name}.mkv"
                    videos[camera] = files.enter_context(_Video(path, recording.manifest.rate_hz, image))
                table.writerow(
                    [camera, videos[camera].frames, bundle.run, bundle.pulse, bundle.t_ns, time_ns / 1e9]
                )
                videos[camera].add(image, time_ns)
    if not videos:
        raise RecordingError(
            f"{recording.folder} holds no pictures (--frames {recording.manifest.frames}). Export its tables."
        )
