"""Fit a device's clock to the host's, offset and rate, from bounds alone.

Delay on a link is never negative. So a stamped message's arrival bounds its stamp from above, and the
sending of a request bounds the stamp in the answer from below. Stalls only loosen bounds, which is why
the fit follows the tightest ones, where an average would be dragged along. Each side's line is the edge
of its convex hull under the middle of the window, and the fit runs midway between the two.
"""

import math
from collections import deque

_BUCKETS = 24  # Each keeps only its tightest bound, so that a fit costs the same at any message rate.
_WANDER = 10e-6  # How far the rate at the window's end may be from its mean across the window.


class _Side:
    """The tightest bounds from one side, one for each bucket, oldest first."""

    __slots__ = ("bounds", "sign", "slack_ns", "tightest")

    def __init__(self, sign: int) -> None:
        self.sign = sign
        self.bounds: deque[tuple[int, int]] = deque()
        self.tightest: tuple[int, int] | None = None
        self.slack_ns = math.inf

    def close_bucket(self, oldest_device_ns: int) -> None:
        if self.tightest:
            self.bounds.append(self.tightest)
        self.tightest, self.slack_ns = None, math.inf
        while self.bounds and self.bounds[0][0] < oldest_device_ns:
            self.bounds.popleft()


class ClockFit:
    def __init__(self, window_ns: int, max_skew: float) -> None:
        self.skew = 0.0  #: Host nanoseconds per device nanosecond, less one.
        self.skew_doubt = max_skew
        self.started = False
        self._window_ns = window_ns
        self._max_skew = max_skew
        self._above, self._below = _Side(+1), _Side(-1)
        self._first_ns = self._bucket_end_ns = 0
        self._device_ns = self._host_ns = 0  # A point on the fitted line, at its newest end.
        self._doubt_ns = math.inf

    @property
    def age_ns(self) -> int:
        return self._device_ns - self._first_ns

    @property
    def bracketed(self) -> bool:
        """Whether there are bounds from both sides, without which the doubt is infinite."""
        return self._doubt_ns < math.inf

    @property
    def newest_uncertainty_ns(self) -> int:
        return self.uncertainty_ns(self._device_ns)

    def not_after(self, device_ns: int, host_ns: int) -> None:
        """The device's clock read `device_ns` no later than `host_ns`."""
        self._add(self._above, device_ns, host_ns)

    def not_before(self, device_ns: int, host_ns: int) -> None:
        self._add(self._below, device_ns, host_ns)

    def to_host(self, device_ns: int) -> int:
        elapsed_ns = device_ns - self._device_ns
        return self._host_ns + elapsed_ns + round(elapsed_ns * self.skew)

    def uncertainty_ns(self, device_ns: int) -> int:
        """A bound on the error of `to_host`, which holds however the link's delay is split."""
        return round(min(self._doubt_ns + self.skew_doubt * abs(device_ns - self._device_ns), 1e12))

    def _add(self, side: _Side, device_ns: int, host_ns: int) -> None:
        if not self.started:
            self.started = True
            self._first_ns = self._bucket_end_ns = self._device_ns = device_ns
            self._host_ns = host_ns
        slack_ns = side.sign * (host_ns - self._host_ns - (device_ns - self._device_ns) * (1 + self.skew))
        if slack_ns < side.slack_ns:
            side.tightest, side.slack_ns = (device_ns, host_ns), slack_ns
        if device_ns >= self._bucket_end_ns:
            self._bucket_end_ns = device_ns + min(device_ns - self._first_ns, self._window_ns) // _BUCKETS
            self._refit(device_ns)

    def _refit(self, now_ns: int) -> None:
        # Work with small numbers: x is age, and y is distance from a line of slope one.
        base_ns = self.to_host(now_ns) - now_ns
        sides = []
        for side in (self._above, self._below):
            side.close_bucket(now_ns - self._window_ns)
            if side.bounds:
                sign = side.sign
                sides.append((sign, [(d - now_ns, sign * (h - d - base_ns)) for d, h in side.bounds]))
        slopes = [sign * _hull_slope(points) for sign, points in sides if points[-1][0] > points[0][0]]
        if slopes:
            self.skew = max(-self._max_skew, min(self._max_skew, sum(slopes) / len(slopes)))
        skew = self.skew
        walls = [sign * min([y - sign * skew * x for x, y in points]) for sign, points in sides]
        offset_ns = sum(walls) / len(walls)
        self._device_ns, self._host_ns = now_ns, now_ns + base_ns + round(offset_ns)
        self._doubt_ns = math.inf
        if len(sides) == 2:
            span_ns = 1 + min(points[-1][0] - points[0][0] for _, points in sides)
            self.skew_doubt = doubt = min(
                self._max_skew + abs(skew), 3 * abs(walls[0] - walls[1]) / span_ns + _WANDER
            )
            self._doubt_ns = max(
                min([abs(y - sign * (offset_ns + skew * x)) - doubt * x for x, y in points])
                for sign, points in sides
            )


def _hull_slope(points: list[tuple[int, int]]) -> float:
    """The slope of the lower convex hull under the middle of points that are sorted by x."""
    hull: list[tuple[int, int]] = []
    for point in points:
        x, y = point
        while len(hull) > 1:
            (ax, ay), (bx, by) = hull[-2], hull[-1]
            if (bx - ax) * (y - ay) > (by - ay) * (x - ax):
                break
            hull.pop()
        hull.append(point)
    middle = (points[0][0] + points[-1][0]) / 2
    right = next(index for index, (x, _) in enumerate(hull) if x > middle)
    (ax, ay), (bx, by) = hull[right - 1], hull[right]
    return (by - ay) / (bx - ax)


class Unwrapper:
    """Extends a counter that wraps, taking each reading as the nearest to the last."""

    def __init__(self, wrap: int) -> None:
        self._wrap, self._half = wrap, wrap // 2
        self._last: int | None = None

    def __call__(self, reading: int) -> int:
        last = reading if self._last is None else self._last
        self._last = extended = last + (reading - last + self._half) % self._wrap - self._half
        return extended
