"""The console's web server. The page asks for each picture, so a slow browser queues nothing anywhere."""

import asyncio
import os
import socket
import threading
import time
from collections.abc import Callable
from pathlib import Path

import cv2
import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from gazerig_console import forms, guard, reports, subject
from gazerig_console.jobs import Jobs
from gazerig_console.monitor import WINDOW_NS
from gazerig_console.previews import Pixel, Preview, Previewer
from gazerig_console.watch import POLL_S, Watch
from gazerig_protocol.errors import GazerigError
from gazerig_protocol.loopback import LOOPBACK
from gazerig_protocol.rig import MAX_EXPOSURE_US, MIN_EXPOSURE_US
from gazerig_protocol.runtime import Runtime

PAGE = Path(__file__).with_name("page")
MAX_REQUEST_BYTES = 65_536
_NICENESS = 10
_REUSE_NS = 50_000_000  # However many pages ask, previews are made at most 20 times a second.


class Wish(msgspec.Struct, frozen=True):
    """What a page says when it asks for the next view."""

    after_s: float = 0  #: It has the gaze up to here.
    spots: dict[str, Pixel] = {}  #: By camera: a place to magnify.


class Site:
    def __init__(self, runtime: Runtime, watch: Watch) -> None:
        self._watch = watch
        self._jobs = Jobs(runtime)
        self._previewer: tuple[str, Previewer] | None = None
        self._made: tuple[int, dict[str, Pixel], dict[str, Preview]] = 0, {}, {}
        self._reporting = asyncio.Lock()

    def routes(self) -> list[web.AbstractRouteDef]:
        return [
            web.get("/", self._index),
            web.get("/setup", self._setup),
            web.post("/view", self._view),
            web.post("/command", self._command),
            web.get("/recordings", self._recordings),
            web.get("/report", self._report),
            web.static("/page", PAGE),
        ]

    async def _index(self, _: web.Request) -> web.FileResponse:
        return web.FileResponse(PAGE / "index.html")

    async def _setup(self, _: web.Request) -> web.Response:
        """What stays the same while the daemon's `run` does."""
        rig = self._watch.rig
        return _json(
            run=self._watch.run,
            rig=rig and rig.model_dump(mode="json"),
            experiments=forms.experiments(),
            how_to_start=self._watch.monitor.how_to_start,
            exposure_us=(MIN_EXPOSURE_US, MAX_EXPOSURE_US),
            seated_mm=subject.SEATED_MM,
            trace_s=WINDOW_NS / 1e9,
        )

    async def _view(self, request: web.Request) -> web.Response:
        try:
            wish = msgspec.json.decode(await request.read() or b"{}", type=Wish)
        except msgspec.DecodeError as error:
            raise web.HTTPBadRequest(text=f"{error}. Reload the page.") from None
        self._watch.poll()
        rig, monitor, now_ns = self._watch.rig, self._watch.monitor, time.monotonic_ns()
        gaze, test = monitor.fresh_gaze(now_ns), monitor.acuity
        return _json(
            run=self._watch.run,
            now_s=now_ns / 1e9,
            overview=self._watch.overview(now_ns),
            previews=self._previews(wish.spots, now_ns),
            pose=monitor.bundles[-1].pose if monitor.flowing(now_ns) else None,
            gaze=gaze,
            seating=rig and gaze and subject.seating(rig, monitor.gazes),
            trace=subject.trace(monitor.gazes, wish.after_s),
            stimulus=monitor.stimulus,
            acuity=test and {"trials": len(test.trials), "summary": test.score.summary},
            jobs=self._jobs.recent(),
        )

    def _previews(self, spots: dict[str, Pixel], now_ns: int) -> dict[str, Preview]:
        watch, monitor = self._watch, self._watch.monitor
        if not (watch.rig and monitor.flowing(now_ns)):
            return {}
        if now_ns - self._made[0] > _REUSE_NS or spots != self._made[1]:
            if not self._previewer or self._previewer[0] != watch.run:
                self._previewer = watch.run, Previewer(watch.rig)
            self._made = now_ns, spots, self._previewer[1].previews(*monitor.newest_pair(now_ns), spots)
        return self._made[2]

    async def _command(self, request: web.Request) -> web.Response:
        return _json(job=self._jobs.start(await request.read()))

    async def _recordings(self, _: web.Request) -> web.Response:
        listed = await self._listed()
        return _json(recordings=[{"folder": folder, "reports": kinds} for folder, kinds in listed.items()])

    async def _report(self, request: web.Request) -> web.Response:
        kind, folder = request.query.get("kind", ""), request.query.get("folder", "")
        if kind not in (await self._listed()).get(folder, ()):
            raise web.HTTPNotFound(text="The console lists no such report. Use `gazerig report DIR`.")
        async with self._reporting:
            return web.Response(text=await reports.rendered(kind, folder), content_type="text/html")

    async def _listed(self) -> dict[str, list[str]]:
        monitor = self._watch.monitor
        data = monitor.recorder.data if monitor.recorder else None
        return await asyncio.to_thread(reports.on_offer, data, [*monitor.recordings])


def _json(**fields: object) -> web.Response:
    return web.Response(body=msgspec.json.encode(fields), content_type="application/json")


@web.middleware
async def _explain(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except GazerigError as error:
        raise web.HTTPConflict(text=str(error)) from None


async def _add_headers(_: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(guard.HEADERS)


def serve(runtime: Runtime, port: int, announce: Callable[[str], object], stop: threading.Event) -> None:
    """Serve until `stop` is set. `announce` gets the page's address, which is its key."""
    try:
        listener = socket.create_server((LOOPBACK, port))
    except OSError as error:
        cause = os.strerror(error.errno or 0)
        raise GazerigError(f"Cannot use port {port}: {cause}. Choose another, or leave --port out.") from None
    with listener:
        runtime.prepare()
        door = guard.Guard()
        announce(f"http://{LOOPBACK}:{listener.getsockname()[1]}/{door.key}/")
        _give_way()  # Only now, or a browser that `announce` starts would do so too.
        with Watch(runtime) as watch:
            asyncio.run(_run(Site(runtime, watch), watch, door, listener, stop))


def _give_way() -> None:
    """A batch process never takes a core from a running one on waking, whatever their control groups."""
    os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    os.nice(_NICENESS)
    cv2.setNumThreads(1)


async def _run(
    site: Site, watch: Watch, door: guard.Guard, listener: socket.socket, stop: threading.Event
) -> None:
    inner = web.Application()
    inner.add_routes(site.routes())
    app = web.Application(middlewares=[door.admit, _explain], client_max_size=MAX_REQUEST_BYTES)
    app.add_subapp(f"/{door.key}/", inner)
    app.on_response_prepare.append(_add_headers)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.5)
    await runner.setup()
    try:
        await web.SockSite(runner, listener).start()
        while not stop.is_set():
            watch.poll()
            await asyncio.sleep(POLL_S)
    finally:
        await runner.cleanup()
