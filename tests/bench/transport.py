"""Three 2048 x 2048 cameras at 90 Hz to three subscribers: the real daemon, beside plain pyzmq multipart.

Both sides carry the same rendered frames, and every subscriber checksums the same 32,768 pixels of
each. Our CPU time counts the daemon, its camera processes and the subscribers, so it includes the SDK,
the IMU, the box and the clock fits. Theirs counts a publisher that already holds the frames and sends
them without a copy of its own, and the subscribers. The simulator is counted on neither side.
"""

import argparse
import json
import multiprocessing
import statistics
import sys
import tempfile
import time
from pathlib import Path

import msgpack
import numpy as np
import psutil
import zmq
from zlib_ng.zlib_ng import crc32

sys.path.insert(0, str(Path(__file__).parents[1]))

from gazerig_protocol.bus import Subscriber
from gazerig_protocol.messages.acquisition import Bundle
from gazerig_protocol.ring import FrameReader
from gazerig_protocol.runtime import Runtime
from support.rigs import live_rig

RATE_HZ = 90
SUBSCRIBERS = 3
LOOP_FRAMES = 16  # 200 MB, far more than any cache, as frames fresh from a camera would be.
SETTLE_S = 3
SPAWN = multiprocessing.get_context("spawn")


def read_pixels(frames):
    """As many pixels of each frame as two eyes cover, in one call so that the harness costs little."""
    return tuple([crc32(frame[1016:1032]) for frame in frames])


def our_bundles(folder, owned):
    reader = FrameReader()
    fetch = reader.copy if owned else reader.borrow
    with Subscriber(Runtime(folder), Bundle) as bundles:
        while True:
            bundle = bundles.receive(30)
            frames = bundle.frames.values()
            arrays = [fetch(frame) for frame in frames]
            in_hand_ns = time.monotonic_ns()
            pixels = read_pixels(arrays)
            if not bundle.absent and all(map(reader.intact, frames)):
                yield bundle.pulse, max(frame.arrival_ns for frame in frames), in_hand_ns, pixels


def their_bundles(folder, _):
    socket = zmq.Context().socket(zmq.SUB)
    socket.rcvhwm = RATE_HZ
    socket.connect(f"ipc://{folder}/plain")
    socket.subscribe(b"")
    while True:
        header, *parts = socket.recv_multipart(copy=False)
        pulse, sent_ns = msgpack.unpackb(header.bytes)
        arrays = [np.frombuffer(part.buffer, np.uint8).reshape(2048, 2048) for part in parts]
        in_hand_ns = time.monotonic_ns()
        yield pulse, sent_ns, in_hand_ns, read_pixels(arrays)


def subscribe(source, folder, owned, start_ns, end_ns, results):
    pulses, latencies_ns, seen = [], [], set()
    for pulse, out_of_sdk_ns, in_hand_ns, pixels in source(folder, owned):
        if out_of_sdk_ns > end_ns:
            break
        if out_of_sdk_ns >= start_ns:
            pulses.append(pulse)
            latencies_ns.append(in_hand_ns - out_of_sdk_ns)
            seen.add(pixels)
    results.put((pulses[-1] - pulses[0] + 1 - len(pulses), len(pulses), latencies_ns, seen))
    time.sleep(60)  # The parent has yet to read this process's CPU time.


def publish_plainly(folder):
    loop = np.load(folder / "frames.npy")
    socket = zmq.Context().socket(zmq.PUB)
    socket.sndhwm = RATE_HZ
    socket.bind(f"ipc://{folder}/plain")
    start_s = time.monotonic()
    for pulse in range(sys.maxsize):
        time.sleep(max(0, start_s + pulse / RATE_HZ - time.monotonic()))
        socket.send_multipart(
            [msgpack.packb((pulse, time.monotonic_ns())), *loop[pulse % len(loop)]], copy=False
        )


def measure(source, folder, publishers, seconds, owned=False):
    start_ns = time.monotonic_ns() + SETTLE_S * 10**9
    end_ns, results = start_ns + round(seconds * 1e9), SPAWN.Queue()
    arguments = (source, folder, owned, start_ns, end_ns, results)
    subscribers = [SPAWN.Process(target=subscribe, args=arguments, daemon=True) for _ in range(SUBSCRIBERS)]
    for subscriber in subscribers:
        subscriber.start()
    processes = [*publishers, *(psutil.Process(subscriber.pid) for subscriber in subscribers)]

    def sample(at_ns):
        time.sleep(max(0, at_ns - time.monotonic_ns()) / 1e9)
        memory_mb = sum(p.memory_info().rss - p.memory_info().shared for p in publishers) / 1e6
        return np.array([sum(process.cpu_times()[:2]) for process in processes]), memory_mb

    cpu_before_s, _ = sample(start_ns)
    _, memory_before_mb = sample((3 * start_ns + end_ns) // 4)
    cpu_after_s, memory_after_mb = sample(end_ns)
    lost, counts, latencies_ns, seen = zip(*(results.get(timeout=60) for _ in subscribers), strict=True)
    for subscriber in subscribers:
        subscriber.kill()
    cpu_ms = 1000 * (cpu_after_s - cpu_before_s) / statistics.mean(counts)
    p50_ms, p99_ms = np.percentile(np.concatenate(latencies_ns), (50, 99)) / 1e6
    figures = {"lost": sum(lost), "rate_hz": min(counts) / seconds, "cpu_ms": cpu_ms.sum()}
    figures |= {"p50_ms": p50_ms, "p99_ms": p99_ms, "memory_growth_mb": memory_after_mb - memory_before_mb}
    print("  " + ", ".join(f"{key} {value:.4g}" for key, value in figures.items()))
    print(f"  CPU ms a bundle, process by process: {cpu_ms.round(2).tolist()}", flush=True)
    return figures, set().union(*seen)


def save_loop(runtime):
    reader, loop = FrameReader(), {}
    with Subscriber(runtime, Bundle) as bundles:
        while len(loop) < LOOP_FRAMES:
            frames = [reader.copy(frame) for frame in bundles.newest(30).frames.values()]
            if len(frames) == 3:
                loop[read_pixels(frames)] = frames
    np.save(runtime.folder / "frames.npy", np.array(list(loop.values())))


def bare_copy_ms(folder):
    source = np.load(folder / "frames.npy")
    target, times_ms = source.copy(), []
    for index in range(10 * LOOP_FRAMES):
        start_s = time.perf_counter()
        for camera in range(3):
            target[index % LOOP_FRAMES, camera] = source[(index + 5) % LOOP_FRAMES, camera]
        times_ms.append(1000 * (time.perf_counter() - start_s))
    return statistics.median(times_ms)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--seconds", type=float, default=60)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="gazerig-bench-") as name:
        folder = Path(name)
        with live_rig(
            Runtime(folder), "--rate", RATE_HZ, "--loop", LOOP_FRAMES, "--seed", options.seed
        ) as rig:
            save_loop(rig.runtime)
            daemon = psutil.Process(rig.daemon.pid)
            daemon_processes = [daemon, *daemon.children()]
            print("gazerig, subscribers borrowing the frames as our own clients do")
            ours, our_pixels = measure(our_bundles, folder, daemon_processes, options.seconds)
            print("gazerig, every subscriber copying every frame into an array of its own")
            copying, _ = measure(our_bundles, folder, daemon_processes, options.seconds / 6, owned=True)
        print("plain pyzmq multipart over ipc")
        publisher = SPAWN.Process(target=publish_plainly, args=(folder,), daemon=True)
        publisher.start()
        theirs, their_pixels = measure(
            their_bundles, folder, [psutil.Process(publisher.pid)], options.seconds
        )
        publisher.kill()
        copy_ms = bare_copy_ms(folder)
    if our_pixels != their_pixels:
        sys.exit("The two sides did not read the same pixels.")
    figures = {
        **ours,
        "cpu_ratio": theirs["cpu_ms"] / ours["cpu_ms"],
        "latency_ratio": theirs["p50_ms"] / ours["p50_ms"],
        "bare_copy_ms": copy_ms,
        **{f"plain_{key}": theirs[key] for key in ("lost", "cpu_ms", "p50_ms", "p99_ms")},
        **{f"copying_{key}": copying[key] for key in ("lost", "cpu_ms", "p50_ms")},
    }
    print(json.dumps({key: round(value, 3) for key, value in figures.items()}))


if __name__ == "__main__":
    main()
