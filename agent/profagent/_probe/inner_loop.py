"""Finds a model whose first call holds the job's whole loop, as a diffusion sampler's does."""

from __future__ import annotations

from typing import Any

from . import facts
from .originals import thread, time

LEAST_CALLS, LEAST_SECONDS = 16, 1.0  # A quicker loop, as over a recurrent cell, is part of one step.
MOST_MODULES = 256


class InnerLoop(thread._local):
    outer: Any = None  # While its call is watched.

    def watch(self, outer: Any) -> None:
        self.outer = outer
        self.calls: dict[int, tuple[int, float]] = {}  # With the time of the second: the first one warms up.

    def is_called_again(self, module: Any) -> bool:
        """For a module that the outer one calls itself. True once those calls are the better steps."""
        calls, since = self.calls.get(id(module), (0, 0.0))
        now = time.perf_counter()
        if calls or len(self.calls) < MOST_MODULES:
            self.calls[id(module)] = calls + 1, since if calls > 1 else now
        return calls >= LEAST_CALLS and now - since >= LEAST_SECONDS and facts.has_weights(module)
