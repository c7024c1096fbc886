"""A rig whose gaze the test dictates. Its eyes differ in everything, and look up and to the left."""

import socket
import time
from contextlib import ExitStack, suppress

import numpy as np

from gazerig_protocol.messages.gaze import EyeGaze, EyeView, ScreenPoint
from support.recordings import bundle, gaze, small_rig

RIG = small_rig(200, 100)
BOTH_PX, LEFT_PX, RIGHT_PX = (639.5, 287.5), (630.0, 280.0), (649.0, 295.0)  # Both: 25% across, 20% down.
LEFT_MM, RIGHT_MM = (-30.0, 12.0, 590.0), (34.0, 8.0, 610.0)


def ray(origin_mm, screen, pixel):
    toward = RIG.screen(screen).point_mm(*pixel) - origin_mm
    return ScreenPoint(screen, *pixel), origin_mm, tuple((toward / np.linalg.norm(toward)).tolist())


def sample(screen="middle", **changes):
    def views(x_px, radius_px):
        elsewhere = EyeView("right", (0, 0, 9, 9), (1.0, 1.0, 1.0, 1.0, 0.0), ())
        return elsewhere, EyeView("middle", (0, 0, 9, 9), (x_px, 24.5, radius_px, 2.0, 10.0), ())

    point, origin_mm, direction = ray((2.0, 10.0, 600.0), screen, BOTH_PX)
    fields = {
        "point": point,
        "origin_mm": origin_mm,
        "direction": direction,
        "left": EyeGaze(None, *ray(LEFT_MM, screen, LEFT_PX), 3.0, 0.25, views(149.5, 6.0)),
        "right": EyeGaze(None, *ray(RIGHT_MM, screen, RIGHT_PX), 5.0, 0.75, views(49.5, 10.0)),
    }
    return gaze(bundle(RIG, 0, t_ns=time.monotonic_ns() - 20_000_000), **fields | changes)


def blink():
    shut = EyeGaze("no_pupil")
    nothing = dict.fromkeys(("point", "origin_mm", "direction"))
    return sample(reason="eyes_closed", confidence=0.0, left=shut, right=shut, **nothing)


def three_free_ports():
    """The first of them. They lie below the range from which the kernel gives ports to others."""
    for first in np.random.default_rng().integers(20_000, 30_000, 100).tolist():
        with suppress(OSError), ExitStack() as held:
            for port in range(first, first + 3):
                held.enter_context(socket.create_server(("127.0.0.1", port)))
            return first
    raise OSError("no three free ports")
