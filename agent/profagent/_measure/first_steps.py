"""What a trace spends once, before the steps that count."""

import numpy as np

from .._traces.table import Kind
from .summary import to_ms
from .window import Window


def first_batch_ms(window: Window) -> float | None:
    """None where no loader ran before the steps that count."""
    trace, rows = window.trace, window.trace.rows(Kind.LOADER)
    if not len(rows) or not window.steps.numbers:
        return None
    first = rows[np.argmin(trace.start[rows])]
    return to_ms(trace.end[first] - trace.start[first]) if trace.start[first] < window.counted.start[0] else None


def one_time_ms(window: Window) -> float:
    """How much longer the beginning took than ordinary steps would have."""
    trace, steps, counted = window.trace, window.steps, window.counted
    if not steps.numbers:
        return to_ms(window.start_up_us)
    loads = trace.rows(Kind.LOADER)
    if steps.numbers[0] <= 1 or window.start_up_us:
        began = trace.start[loads].min(initial=steps.start[0])
        ordinary = (steps.start < counted.start[0]).sum() * (counted.end - counted.start).mean()
        return to_ms(max(0, counted.start[0] - began - ordinary))
    # In the middle of a run, a slow first step is the profiler's own doing, unless it waits for a batch.
    later = loads[trace.start[loads] >= counted.start[0]]
    usual = to_ms((trace.end[later] - trace.start[later]).mean()) if len(later) else 0.0
    return round(max(0.0, (first_batch_ms(window) or 0) - usual), 4)
