"""Gives a PLC's parts the right of way over work that can wait."""

import math
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise

LOOK = 0.003  # seconds between looks for a gap
OVERDUE = 0.05  # seconds after a part was expected, from which it is no longer waited for


class Pace:
    """When parts are inspected, and so when the next one can be expected."""

    def __init__(self) -> None:
        self._starts: deque[float] = deque(maxlen=9)
        self._is_busy, self._interval = False, 0.0

    @contextmanager
    def part(self) -> Iterator[None]:
        self._is_busy = True
        self._starts.append(time.perf_counter())
        if intervals := sorted(b - a for a, b in pairwise(self._starts)):
            self._interval = intervals[len(intervals) // 4]
        try:
            yield
        finally:
            self._is_busy = False

    def is_running(self) -> bool:
        return self._is_busy or self._since() < self._interval + OVERDUE

    def has_room(self, seconds: float) -> bool:
        """Whether work that takes this long would be done before the next part."""
        if self._is_busy:
            return False
        return self._since() + seconds < self._interval or not self.is_running()

    def await_room(self, seconds: float, patience: float) -> None:
        end = time.perf_counter() + patience
        while not self.has_room(seconds) and time.perf_counter() < end:
            time.sleep(LOOK)

    def _since(self) -> float:
        return time.perf_counter() - self._starts[-1] if self._starts else math.inf
