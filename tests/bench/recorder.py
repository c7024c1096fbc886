"""The recorder at full rate, its CPU cost and compression beside their peers, and long recordings."""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import av
import numpy as np
import psutil
from mcap.writer import Writer

sys.path.insert(0, str(Path(__file__).parents[1]))

from gazerig.processes import launched
from gazerig_dataset import Recording, pictures
from gazerig_dataset.verify import verify
from gazerig_protocol.runtime import Runtime
from gazerig_recorder.disk import write_speed
from support import recordings
from support.rigs import eventually, live_rig

BUNDLE_BYTES = 3 * 2048 * 2048
OWN_NOISE = 2.0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--seconds", type=float, default=20, help="at full rate: 1.13 GB each")
    parser.add_argument("--bundles", type=int, default=108_000, help="in the shorter long recording")
    parser.add_argument("--folder", type=Path, help="on the disk to test; the temporary folder by default")
    parser.add_argument("--child", nargs="+", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        return child(*options.child)
    with tempfile.TemporaryDirectory(prefix="gazerig-bench-", dir=options.folder) as name:
        results, frames = live(Path(name), options.seconds, options.seed)
        results |= peers(Path(name), frames, results["cpu_ms_per_frame"], options.seed)
        results |= long_recordings(Path(name), options.bundles)
    print(json.dumps(results))
    return None


def live(folder, seconds, seed):
    """The default recorder for `seconds`, then an uncompressed one for its CPU time."""
    if shutil.disk_usage(folder).free < 1.1 * seconds * 90 * BUNDLE_BYTES:
        sys.exit(f"{folder} needs {1.1 * seconds * 90 * BUNDLE_BYTES / 1e9:.0f} GB free. Try --folder.")
    disk_bytes_s = write_speed(folder, min(4e9, seconds * 2e8), limit_s=5)
    rate_hz = 90 if disk_bytes_s >= 90 * BUNDLE_BYTES else max(5, int(0.9 * disk_bytes_s / BUNDLE_BYTES))
    print(f"The disk writes {disk_bytes_s / 1e6:.0f} MB/s: recording at {rate_hz} Hz")
    with (
        tempfile.TemporaryDirectory(prefix="gazerig-") as sockets,
        live_rig(Runtime(Path(sockets)), "--rate", rate_hz, "--loop", 4, "--seed", seed) as rig,
    ):
        recorder = rig.launch("gazerig", "record", folder / "full", "--seconds", seconds, "--no-speed-check")
        peak_mb = finish(recorder)
        recording = Recording(folder / "full")
        verdict = verify(recording)
        frames = [image for bundle in list(recording.bundles())[:4] for image in bundle.frames.values()]
        size = sum(path.stat().st_size for path in recording.folder.iterdir())
        shutil.rmtree(recording.folder)
        cpu_ms = uncompressed_cpu_ms(rig, folder / "raw", min(seconds, 4))
    results = {
        "disk_mb_s": round(disk_bytes_s / 1e6),
        "rate_hz": rate_hz,
        "bundles": verdict.bundles,
        "lost": verdict.lost,
        "whole": verdict.whole,
        "frames_lost": dict(verdict.accounts["frames"].lost),
        "live_compression": round(verdict.accounts["frames"].stored * BUNDLE_BYTES / 3 / size, 2),
        "live_peak_mb": peak_mb,
        "cpu_ms_per_frame": round(cpu_ms, 3),
    }
    return results, frames


def uncompressed_cpu_ms(rig, folder, seconds):
    """The whole process once it is under way, the other topics included, over the frames stored meanwhile."""
    recorder = rig.launch("gazerig", "record", folder, "--no-compress", "--no-speed-check")
    eventually(lambda: any(folder.glob("frames-*")))
    time.sleep(0.5)
    process, samples = psutil.Process(recorder.pid), []
    for wait_s in (seconds, 0):
        samples.append((sum(process.cpu_times()[:2]), sum(path.stat().st_size for path in folder.iterdir())))
        time.sleep(wait_s)
    recorder.terminate()
    recorder.wait()
    shutil.rmtree(folder)
    cpu_s, size = np.subtract(*reversed(samples))
    return float(1000 * cpu_s / (size / (BUNDLE_BYTES / 3)))


def cpu_ms_each(work, frames):
    work(frames[0])
    began_s = time.process_time()
    sizes = [work(frame) for frame in frames]
    return 1000 * (time.process_time() - began_s) / len(frames), sizes


def peers(folder, frames, our_ms, seed):
    with (folder / "stock.mcap").open("wb") as file:
        stock = Writer(file)
        stock.start()
        channel = stock.register_channel("frames", "raw", 0)
        stock_ms, _ = cpu_ms_each(
            lambda data: stock.add_message(channel, 0, data, 0), [f.tobytes() for f in frames] * 4
        )
        stock.finish()
    ffv1 = av.CodecContext.create("ffv1", "w")
    ffv1.width, ffv1.height, ffv1.pix_fmt, ffv1.thread_count = 2048, 2048, "gray", 1
    ffv1_ms, ffv1_sizes = cpu_ms_each(
        lambda frame: sum(packet.size for packet in ffv1.encode(av.VideoFrame.from_ndarray(frame, "gray"))),
        frames,
    )
    packing_ms, sizes = cpu_ms_each(lambda frame: len(pictures.compress([frame]).data), frames * 4)
    chance, noise = np.random.default_rng(seed), np.mean([skin_noise(frame) for frame in frames])

    def ratio_at(level):
        extra = max(0, level**2 - noise**2) ** 0.5
        noisy = [
            (frame + chance.normal(0, extra, frame.shape)).round().clip(0, 255).astype(np.uint8)
            for frame in frames[:3]
        ]
        return round(BUNDLE_BYTES / sum(len(pictures.compress([frame]).data) for frame in noisy), 2)

    return {
        "stock_mcap_ms_per_frame": round(stock_ms, 2),
        "cpu_ratio": round(stock_ms / our_ms, 1),
        "simulated_skin_noise": round(noise, 2),
        "compression_as_simulated": round(frames[0].size / np.mean(sizes), 2),
        "compression": ratio_at(OWN_NOISE),
        "compression_noise_4": ratio_at(4),
        "compression_noise_8": ratio_at(8),
        "compression_ms_per_frame": round(packing_ms, 2),
        "ffv1_compression": round(frames[0].size / np.mean(ffv1_sizes), 2),
        "ffv1_speed_ratio": round(ffv1_ms / packing_ms, 1),
    }


def skin_noise(frame):
    """Grey levels of white noise in the brighter quarter of the picture, from second differences."""
    picture = frame.astype(np.float32)
    curvature = np.diff(np.diff(picture, 2, 0), 2, 1) / 6
    return 1.4826 * float(np.median(np.abs(curvature[picture[1:-1, 1:-1] > np.percentile(frame, 75)])))


def finish(process):
    """Wait for a process, and return its peak memory in MB, without the ring that it shares."""
    status, peak_kb = Path(f"/proc/{process.pid}/status"), 0
    while process.poll() is None:
        anonymous = [
            line.split()[1] for line in status.read_text().splitlines() if line.startswith("RssAnon")
        ]
        peak_kb = max([peak_kb, *map(int, anonymous)])
        time.sleep(0.05)
    if process.returncode:
        sys.exit(f"{process.args} failed")
    return round(peak_kb / 1024)


def long_recordings(folder, count):
    results = {}
    for bundles in (count, 10 * count):
        path, figures = folder / f"long-{bundles}", {"bundles": bundles}
        began_s = time.monotonic()
        with subprocess.Popen([sys.executable, __file__, "--child", "write", path, str(bundles)]) as process:
            figures |= {"record_peak_mb": finish(process), "record_s": round(time.monotonic() - began_s, 1)}
        figures |= json.loads(
            subprocess.check_output([sys.executable, __file__, "--child", "read", path, str(bundles)])
        )
        for name, *arguments in (("export", folder / f"out-{bundles}", "--format", "parquet"), ("report",)):
            began_s = time.monotonic()
            with launched(
                "gazerig", name, path, *arguments, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
            ) as process:
                figures |= {
                    f"{name}_peak_mb": finish(process),
                    f"{name}_s": round(time.monotonic() - began_s, 1),
                }
        print(figures)
        results["long" if bundles == count else "ten_times_longer"] = figures
        shutil.rmtree(path)
    return results


def child(job, folder, bundles):
    rig, bundles = recordings.small_rig(), int(bundles)
    if job == "write":
        images = [recordings.pixels(rig.cameras[0], pulse) for pulse in range(200)]
        with recordings.writing(Path(folder), rig) as writer:
            for pulse in range(bundles):
                writer.add(header := recordings.bundle(rig, pulse))
                writer.add(recordings.gaze(header))
                for camera in header.frames:
                    writer.add_frame(header, camera, images[pulse % 200])
        return
    for path in Path(folder).iterdir():  # Read from the disk, not from the cache.
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    times_s = [time.perf_counter()]
    recording = Recording(folder)
    for pulse in np.random.default_rng(0).integers(bundles, size=101).tolist():
        image = recording.bundle(pulse).frames["middle"]
        times_s.append(time.perf_counter())
        assert np.array_equal(image, recordings.pixels(rig.cameras[0], pulse % 200))
    first_s, *fetches_s = np.diff(times_s)
    print(
        json.dumps(
            {"open_and_first_frame_s": round(first_s, 3), "fetch_ms": round(1000 * np.median(fetches_s), 2)}
        )
    )


if __name__ == "__main__":
    main()
