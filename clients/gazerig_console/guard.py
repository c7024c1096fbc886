"""Who may use the page. Loopback is open to every user of the host, and to every page in their browsers.

Other pages are kept out by a key in the address, which is new at each start and is never a cookie, since
cookies go to every port. Other users are kept out by the kernel's record of who owns each connection, since
they may read the address in the browser's command line.
"""

import os
import secrets
from weakref import WeakSet

from aiohttp import web
from aiohttp.typedefs import Handler

from gazerig_protocol.loopback import LOOPBACK, owner

_HOSTS = (LOOPBACK, "localhost")
HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; connect-src 'self'; "
        "img-src 'self' data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",  # Faces stay out of the browser's cache.
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class Guard:
    def __init__(self) -> None:
        self.key = secrets.token_urlsafe(18)
        self._admitted: WeakSet[object] = WeakSet()  # Connections, whose owner cannot change.

    @web.middleware
    async def admit(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.transport not in self._admitted:
            ends = request.get_extra_info("peername"), request.get_extra_info("sockname")
            if not all(ends) or owner(*ends) not in (os.geteuid(), 0):
                raise web.HTTPForbidden(
                    text="This console is another user's. Run `gazerig console` yourself."
                )
            self._admitted.add(request.transport)
        foreign = request.headers.get("Origin", f"http://{request.host}") != f"http://{request.host}"
        if foreign or request.host.partition(":")[0] not in _HOSTS:
            raise web.HTTPForbidden(text="Other pages and other host names may not use the console.")
        if not secrets.compare_digest(request.path.split("/")[1].encode(errors="replace"), self.key.encode()):
            raise web.HTTPForbidden(text="Open the whole address that `gazerig console` printed.")
        return await handler(request)
