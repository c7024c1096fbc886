"""Check the devices themselves, and measure what their documents leave open."""

import statistics
import time
from collections.abc import Iterator

from gazerig_daemon.commissioning.finding import Finding
from gazerig_daemon.commissioning.sdk_probe import look
from gazerig_daemon.commissioning.trial import Trial, trial
from gazerig_daemon.timing.box_clock import PING_INTERVAL_NS
from gazerig_protocol.bus import Subscriber
from gazerig_protocol.errors import GazerigError
from gazerig_protocol.messages.acquisition import Bundle, ImuSample, SetExposure
from gazerig_protocol.rig import MIN_EXPOSURE_US, Rig
from gazerig_protocol.runtime import Runtime
from gazerig_protocol.wire import box, mtdata

_LISTEN_S = 3.0
_MAX_UNCERTAINTY_US = 2000
_STAMP_BUNDLES = 45


def check_devices(rig: Rig, runtime: Runtime) -> Iterator[Finding]:
    sdks = list(_sdks(rig))
    yield from sdks
    if any(finding.fix for finding in sdks):
        return
    try:
        with trial(rig, runtime) as session:
            health = session.health()
            for name, device in health.devices.items():
                yield (
                    Finding(name, "answers")
                    if device.online
                    else Finding(name, "is offline", f"{device.detail}.")
                )
            yield from _imus(rig, session)
            if health.state == "running":
                yield _frames(session)
                yield _clock(session)
                yield from _stamps(session)
    except GazerigError as error:
        yield Finding("trial run", "failed", str(error))


def _sdks(rig: Rig) -> Iterator[Finding]:
    modules = {rig.sdk.pyspin: True}
    if any(imu and imu.driver == "xsensdeviceapi" for imu in (rig.imu, rig.platform_imu)):
        modules[rig.sdk.xsensdeviceapi] = False
    for module, for_cameras in modules.items():
        try:
            seen = look(module, for_cameras=for_cameras)
        except GazerigError as error:
            yield Finding(module, "does not work", f"{error}.")
        else:
            cameras = ", ".join(f"{camera.serial} ({camera.link_speed})" for camera in seen.cameras)
            yield Finding(
                module, f"version {seen.version} sees {cameras or 'no camera'}" if for_cameras else "imports"
            )


def _imus(rig: Rig, session: Trial) -> Iterator[Finding]:
    with Subscriber(session.runtime, ImuSample) as subscriber:
        time.sleep(_LISTEN_S if rig.imu else 0)
        samples = list(subscriber.drain())
    for role, imu in (("head", rig.imu), ("platform", rig.platform_imu)):
        own = [sample for sample in samples if sample.imu == role]
        if not imu or len(own) < 2:
            continue
        span_s = (own[-1].t_ns - own[0].t_ns) / 1e9
        rate_hz = (len(own) - 1) / span_s
        fix = (
            "Samples are being lost. Check the cable, or lower rate_hz."
            if rate_hz < 0.98 * imu.rate_hz
            else None
        )
        yield Finding(f"{role} IMU rate", f"{rate_hz:.1f} Hz, asked for {imu.rate_hz}", fix)
        if imu.sync_wired:
            markers_hz = sum(bool((sample.status or 0) & mtdata.SYNC_IN_MARKER) for sample in own) / span_s
            edges_hz = 1e9 / statistics.fmean(PING_INTERVAL_NS)
            fix = "Check the wire from the box's D11 to SyncIn and its ground, or set sync_wired to false."
            seen = f"{markers_hz:.1f} a second, for about {edges_hz:.0f} edges"
            yield Finding(
                f"{role} IMU sync markers", seen, None if 0.6 < markers_hz / edges_hz < 1.2 else fix
            )


def _frames(session: Trial) -> Finding:
    bundles = list(session.bundles(round(_LISTEN_S * session.health().settings.rate_hz)))
    absent = sorted({f"{camera}: {reason}" for bundle in bundles for camera, reason in bundle.absent.items()})
    whole = sum(not bundle.absent for bundle in bundles)
    fix = f"Lost: {', '.join(absent)}. See the table of reasons in docs/protocol.md." if absent else None
    return Finding("frames", f"{whole} of {len(bundles)} bundles whole", fix)


def _clock(session: Trial) -> Finding:
    uncertainty_us = (session.health().t_uncertainty_ns or 10**9) / 1000
    fix = "The serial link is slow. Plug the box in without a hub, and check its latency timer."
    return Finding(
        "clock", f"within {uncertainty_us:.0f} us", fix if uncertainty_us > _MAX_UNCERTAINTY_US else None
    )


def _stamps(session: Trial) -> Iterator[Finding]:
    """How far each stamp moves against its trigger when the exposure is shortened.

    Runs at the usual exposure on both sides of the short one cancel the clocks' drift.
    """
    if not session.owns_daemon:
        yield Finding("camera stamps", "not measured while the daemon runs, since that changes the exposure")
        return
    usual_us = session.health().settings.exposure_us
    runs = []
    for exposure_us in (usual_us, max(MIN_EXPOSURE_US, usual_us / 4), usual_us):
        session.call(SetExposure(exposure_us))
        runs.append(list(session.bundles(_STAMP_BUNDLES, lambda bundle: bool(bundle.frames))))
    change_ns = 1000 * (runs[1][0].exposure_us - runs[0][0].exposure_us)
    for camera in runs[0][0].frames if abs(change_ns) > 50_000 else ():
        (x0, y0), (x1, y1), (x2, y2) = (_middle(run, camera, runs[0][0].box_ticks) for run in runs)
        share = (y1 - y0 - (y2 - y0) * (x1 - x0) / (x2 - x0)) / change_ns
        place = "its end" if abs(share - 1) < 0.2 else "its start" if abs(share) < 0.2 else "neither end"
        yield Finding(f"camera:{camera} stamp", f"falls {share:.0%} through the exposure: {place}")


def _middle(bundles: list[Bundle], camera: str, origin_ticks: int) -> tuple[int, int]:
    """The box's time and the camera's, at a punctual frame in the middle of a run."""
    pairs = [
        ((bundle.box_ticks - origin_ticks) % box.TICKS_WRAP * box.TICK_NS, frame.camera_ns - frame.late_ns)
        for bundle in bundles
        if (frame := bundle.frames.get(camera))
    ]
    if not pairs:
        raise GazerigError(f"Camera {camera} stopped delivering. Check its cable, and run this again.")
    return pairs[len(pairs) // 2]
