"""Turn video files or image folders, one for each camera, into a recording."""

import functools
import logging
import math
import re
import secrets
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import av
import numpy as np
import PIL.Image

from gazerig_dataset.errors import RecordingError
from gazerig_dataset.images import eight_bits, is_image, read_grey
from gazerig_dataset.manifest import Manifest
from gazerig_dataset.pool import ahead
from gazerig_dataset.progress import Progress, silent, tracked
from gazerig_dataset.writer import RecordingWriter
from gazerig_protocol.messages.acquisition import Absence, Bundle, Frame
from gazerig_protocol.rig import Rig
from gazerig_protocol.rigfile import parse_rig
from gazerig_protocol.ring import Image

log = logging.getLogger(__name__)

IMAGE_RATE_HZ = 30.0
FACE_FIELD_MM, EYE_FIELD_MM = 280.0, 30.0
_SMALLEST_FACE_PX = 700  # At 2.5 px/mm a pupil is a few pixels, so a narrower picture must be a close-up.
_DISTANCE_MM, _PIXEL_UM = 600, 5.5


@dataclass(frozen=True)
class Footage:
    path: Path
    size_px: tuple[int, int]
    count: int  #: For a video, an estimate.
    rate_hz: float | None
    frames: Callable[
        [], Iterator[tuple[float | None, Image]]
    ]  #: Each with its time in seconds, if it has one.


def open_footage(path: Path) -> Footage:
    return _image_folder(path) if path.is_dir() else _video(path)


def import_footage(
    sources: Sequence[Path],
    out: Path,
    *,
    rig: Rig | None = None,
    rate_hz: float | None = None,
    field_mm: float | None = None,
    subject: str = "",
    task: str = "",
    progress: Progress = silent,
) -> int:
    """Sources go with the rig's cameras in order. Without a rig, one is made up. Returns the bundles made."""
    films = [open_footage(path) for path in sources]
    if len({film.count for film in films if film.rate_hz is None}) > 1:
        counts = ", ".join(f"{film.path} has {film.count}" for film in films)
        raise RecordingError(f"Images are matched by their order, so each folder needs as many: {counts}.")
    retimed = rate_hz is not None
    rate_hz = rate_hz or max((film.rate_hz for film in films if film.rate_hz), default=IMAGE_RATE_HZ)
    rig = rig or _made_up_rig(films, rate_hz, field_mm)
    if (sizes := [film.size_px for film in films]) != (wanted := [camera.size_px for camera in rig.cameras]):
        raise RecordingError(
            f"The footage has {sizes} pixels and the rig's cameras have {wanted}. "
            "Give one source for each camera, in the rig file's order."
        )
    source = "imported from " + ", ".join(film.path.absolute().name for film in films)
    manifest = Manifest.new(rig, subject=subject, task=task, source=source, rate_hz=rate_hz)
    moments = tracked(_moments(films, rate_hz, retimed), "Importing", max(f.count for f in films), progress)
    writer = RecordingWriter(out, manifest)
    with ExitStack() as unless_finished:
        unless_finished.callback(shutil.rmtree, out, ignore_errors=True)  # It was new or empty.
        with writer:
            count = _write(writer, rig, moments)
        unless_finished.pop_all()
    return count


def _write(writer: RecordingWriter, rig: Rig, moments: Iterator[tuple[float, list[Image | None]]]) -> int:
    start_ns, run, names, count = time.monotonic_ns(), secrets.token_hex(8), [c.name for c in rig.cameras], 0
    for count, (time_s, images) in enumerate(moments, 1):
        frames = dict(zip(names, images, strict=True))
        bundle = _bundle(rig, run, count - 1, start_ns + round(1e9 * time_s), frames)
        writer.add(bundle)
        for name, image in frames.items():
            if image is not None:
                writer.add_frame(bundle, name, image)
    return count


def _bundle(rig: Rig, run: str, pulse: int, t_ns: int, images: dict[str, Image | None]) -> Bundle:
    absent: dict[str, Absence] = {name: "missed_trigger" for name, image in images.items() if image is None}
    frames = {
        name: Frame("", 0, 0, image.shape[1], image.shape[0], pulse, t_ns, t_ns)
        for name, image in images.items()
        if image is not None
    }
    return Bundle(
        t_ns=t_ns,
        run=run,
        seq=pulse,
        sent_ns=t_ns,
        pulse=pulse,
        t_uncertainty_ns=0,
        frames=frames,
        absent=absent,
        pose=None,
        leds=tuple(led.channel for led in rig.leds),
        exposure_us=rig.acquisition.exposure_us,
        gain_db=rig.acquisition.gain_db,
        box_ticks=0,
        simulated=rig.simulated,
    )


def _moments(
    films: Sequence[Footage], rate_hz: float, retimed: bool
) -> Iterator[tuple[float, list[Image | None]]]:
    """Frames that lie within half a period of each other, so that one dropped frame shifts nothing."""

    def timed(film: Footage) -> Iterator[tuple[float, Image]]:
        stretch = film.rate_hz / rate_hz if retimed and film.rate_hz else 1
        for number, (time_s, image) in enumerate(film.frames()):
            yield number / rate_hz if time_s is None else time_s * stretch, image

    streams = [timed(film) for film in films]
    heads, last_s = [next(stream, None) for stream in streams], -math.inf
    while any(heads):
        time_s, images = min(head[0] for head in heads if head), list[Image | None]()
        for place, head in enumerate(heads):
            images.append(head[1] if head and head[0] < time_s + 0.5 / rate_hz else None)
            if images[-1] is not None:
                heads[place] = next(streams[place], None)
        last_s = max(time_s, last_s + 1e-6)
        yield last_s, images


def _image_folder(folder: Path) -> Footage:
    def in_natural_order(path: Path) -> list[str]:
        return [part.zfill(30) if part.isdigit() else part for part in re.split(r"(\d+)", path.name.lower())]

    def size_px(path: Path) -> tuple[int, int]:
        try:
            with PIL.Image.open(path) as picture:
                return picture.size
        except (OSError, PIL.Image.DecompressionBombError) as error:
            raise RecordingError(f"Cannot read the image {path}: {error}. Replace or remove it.") from None

    @functools.cache
    def full_scale() -> float:
        """Of the bits that the whole folder uses, so that deep pictures keep their relative brightness."""
        peak = max(ahead(lambda path: float(read_grey(path).max()), paths))
        return float(2 ** math.ceil(math.log2(peak + 1)) - 1)

    def frames() -> Iterator[tuple[None, Image]]:
        for pixels in ahead(read_grey, paths):
            image = np.zeros((height, width), np.uint8)
            grey = pixels if pixels.dtype == np.uint8 else eight_bits(pixels, full_scale())
            image[: grey.shape[0], : grey.shape[1]] = grey
            yield None, image

    paths = sorted(filter(is_image, folder.iterdir()), key=in_natural_order)
    if not paths:
        raise RecordingError(f"{folder} holds no images. Name the folder that has the files themselves.")
    sizes = set(map(size_px, paths))
    width, height = map(max, zip(*sizes, strict=True))
    if len(sizes) > 1:
        log.info("The images in %s differ in size: black fills them out to %d x %d.", folder, width, height)
    return Footage(folder, (width, height), len(paths), None, frames)


def _video(path: Path) -> Footage:
    def refusal(cause: object) -> RecordingError:
        return RecordingError(f"Cannot read {path} as a video: {cause}. Give a video or a folder of images.")

    def opened() -> "av.container.InputContainer":
        # A playlist could otherwise have FFmpeg fetch whatever it names.
        return av.open(f"file:{path.absolute()}", options={"protocol_whitelist": "file"})

    def frames() -> Iterator[tuple[float | None, Image]]:
        try:
            with opened() as file:
                stream = file.streams.video[0]
                stream.codec_context.thread_type = "AUTO"
                start_s = float((stream.start_time or 0) * (stream.time_base or 0))
                for frame in file.decode(stream):
                    image = frame.to_ndarray(format="gray", width=size[0], height=size[1])
                    yield (
                        None if frame.pts is None else frame.time - start_s,
                        image.astype(np.uint8, copy=False),
                    )
        except av.FFmpegError as error:
            raise refusal(error.strerror) from None

    try:
        with opened() as file:
            if not file.streams.video or not (stream := file.streams.video[0]).codec_context.width:
                raise refusal("it has no pictures")
            size = stream.codec_context.width, stream.codec_context.height
            rate_hz = float(stream.guessed_rate or IMAGE_RATE_HZ)
            count = stream.frames or round((file.duration or 0) / av.time_base * rate_hz)
    except av.FFmpegError as error:
        raise refusal(error.strerror) from None
    return Footage(path, size, count, rate_hz, frames)


def _made_up_rig(films: Sequence[Footage], rate_hz: float, field_mm: float | None) -> Rig:
    """Only its scale means anything. It is `drawn`, so no 3D model will trust it."""
    cameras = []
    names = [re.sub(r"^[^A-Za-z]+|[^A-Za-z0-9_-]", "", film.path.absolute().stem)[:32] for film in films]
    for number, film in enumerate(films):
        across_mm = field_mm or (FACE_FIELD_MM if film.size_px[0] >= _SMALLEST_FACE_PX else EYE_FIELD_MM)
        if not field_mm:
            log.info("Taking %s to span %.0f mm at the eyes. If not, give --field-mm.", film.path, across_mm)
        cameras.append(
            {
                "name": names[number]
                if all(names) and len(set(names)) == len(names)
                else f"camera{number + 1}",
                "serial": str(number + 1),
                "position_mm": (number, 0, 0),
                "aim_mm": (0, 0, _DISTANCE_MM),
                "lens": {"focal_mm": film.size_px[0] * _PIXEL_UM / 1000 * _DISTANCE_MM / across_mm},
                "sensor": {"size_px": film.size_px, "pixel_um": _PIXEL_UM},
            }
        )
    screen = {"size_px": (1920, 1080), "size_mm": (531, 299), "centre_mm": (0, 170, 0)}
    document = {
        "version": 1,
        "name": "imported",
        "subject_mm": (0, 0, _DISTANCE_MM),
        "acquisition": {"rate_hz": min(max(rate_hz, 5), 400)},
        "trigger_box": {"port": "none"},
        "cameras": cameras,
        "leds": [{"channel": channel, "position_mm": (x, 0, 0)} for channel, x in enumerate((-150, 150))],
        "screens": [{"name": "screen", "output": "unknown", **screen}],
    }
    return parse_rig(document, "this footage")
