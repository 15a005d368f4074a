"""With `stack`, each Python call is an event too, and nothing counts those. This gives an upper bound on them."""

from __future__ import annotations

import resource
from typing import Callable

from . import memory
from .originals import time

MOST_CALLS_PER_SECOND = 1e7  # A loop of built-in calls reaches 8e6 on a fast core.
# The least that an event takes of the heap while it is recorded.
CALL_BYTES, OPERATOR_BYTES, OPERATOR_WITH_SHAPES_BYTES = 24, 180, 400


class PythonCalls:
    """Calls need the GIL and take heap. The job's own tensors loosen the second bound, but only until it frees them."""

    def __init__(self, operators: Callable[[], float], shapes: bool) -> None:
        self.operators, self.operator_bytes = operators, OPERATOR_WITH_SHAPES_BYTES if shapes else OPERATOR_BYTES
        self.estimate = self.latest_rise = 0.0
        self.gil_was_busy = False
        self.sampled_at, self.least_heap = time.monotonic(), memory.heap_in_use()

    def sleep_and_sample(self, sleep: Callable[[float], object], seconds: float) -> None:
        """A thread that wakes and must wait a second time has found the GIL in use."""
        waits = resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw
        sleep(seconds)
        self.gil_was_busy = resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw > waits + 1
        before, self.sampled_at = self.sampled_at, time.monotonic()
        estimate = self.estimate + self.gil_was_busy * (self.sampled_at - before) * MOST_CALLS_PER_SECOND
        heap = memory.heap_in_use()
        self.least_heap = min(self.least_heap, heap)
        if self.least_heap > 1 << 20:
            grown = heap - self.least_heap - self.operators() * self.operator_bytes
            estimate = min(estimate, max(0, grown) / CALL_BYTES)
        self.estimate, self.latest_rise = estimate, max(0, estimate - self.estimate)
