"""Event time: where the windows end."""

import math

import numpy as np

from evenscore.core.arrays import Vector

QUORUM = 10
SAVED_AFTER = 60.0
"""A file whose events were this many seconds old when the monitor opened it is a saved stream."""


class Clock:
    """Follows the newest events, and runs on by itself when they stop, so that idle windows empty.

    A leap of more than a window counts only once ``QUORUM`` rows have made it. Otherwise one wrong
    time would end every window.
    """

    def __init__(self) -> None:
        self._times: Vector = np.empty(0)
        self._arrivals: Vector = np.empty(0)

    def observe(self, times: Vector, arrivals: Vector, *, backlog: bool) -> None:
        """Note some rows. The clock stands still at the end of a saved stream, to keep it on show."""
        if len(times) > QUORUM:  # Rows come roughly in order, so the last few rule out nearly all the others.
            newest = np.flatnonzero(times >= times[-QUORUM:].min())
            times, arrivals = times[newest], arrivals[newest]
        if backlog:
            arrivals = np.where(arrivals - times > SAVED_AFTER, math.inf, arrivals)
        times, arrivals = np.append(self._times, times), np.append(self._arrivals, arrivals)
        newest = np.argsort(times)[-QUORUM:]
        self._times, self._arrivals = times[newest], arrivals[newest]

    def latest(self, window: float) -> float:
        """Return the newest trusted event time. It does not depend on when the monitor runs."""
        return self.now(window, -math.inf)

    def now(self, window: float, wall_time: float) -> float:
        """Return the newest trusted event time, plus the time that has passed since that event arrived."""
        if not len(self._times):
            return -math.inf
        trusted = self._times <= self._times.min() + window
        return float((self._times + np.maximum(wall_time - self._arrivals, 0))[trusted].max())
