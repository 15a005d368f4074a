"""Finds the steps in a trace, on the host and on the device."""

import re
from dataclasses import dataclass

import numpy as np

from .._traces.table import ON_DEVICE, Floats, Indices, Kind, Trace
from .intervals import Spans


@dataclass
class Steps:
    numbers: list[int]
    start: Floats
    end: Floats


def on_host(trace: Trace) -> Steps:
    rows = trace.rows(Kind.STEP)
    if len(rows):
        rows = rows[np.argsort(trace.start[rows])][: trace.whole_steps]
        lengths = trace.end[rows] - trace.start[rows]
        # A profiler that stops just after a step leaves a stub of the next.
        if len(rows) > 1 and lengths[-1] < 0.1 * lengths[:-1].min():
            rows = rows[:-1]
        digits = [re.search(r"\d{1,15}", trace.name(row)) for row in rows]
        return Steps([int(d[0]) if d else n for n, d in enumerate(digits)], trace.start[rows], trace.end[rows])
    rows = trace.rows(Kind.ANNOTATION, Kind.OPERATOR, named=r"^Optimizer\.step#")
    if len(rows) and len(np.unique(trace.label[rows])) == 1:
        ends = Spans.of(trace, rows).end
        return Steps(list(range(2, len(ends) + 1)), ends[:-1], ends[1:])
    return Steps([], np.zeros(0), np.zeros(0))


@dataclass
class Launches:
    """Device events in order of start, each with the runtime call that launched it (NaN where unknown)."""

    rows: Indices
    call_start: Floats
    call_end: Floats

    @classmethod
    def of(cls, trace: Trace) -> "Launches":
        rows = trace.rows(*ON_DEVICE)
        rows = rows[np.argsort(trace.start[rows], kind="stable")]
        calls = trace.rows(Kind.RUNTIME)
        calls = calls[trace.link[calls] != 0]
        if not len(calls):
            return cls(rows, np.full(len(rows), np.nan), np.full(len(rows), np.nan))
        calls = calls[np.argsort(trace.link[calls], kind="stable")]
        call = calls[np.minimum(np.searchsorted(trace.link[calls], trace.link[rows]), len(calls) - 1)]
        known = trace.link[call] == trace.link[rows]
        return cls(rows, np.where(known, trace.start[call], np.nan), np.where(known, trace.end[call], np.nan))


def on_device(trace: Trace, steps: Steps, launches: Launches) -> Steps:
    """The device runs behind the host. A step ends there when the last work that it launched is done."""
    start, end = trace.start[launches.rows], trace.end[launches.rows]
    # Work without a launch was queued before the window, or before whatever runs next.
    unknown = np.isnan(launches.call_start)
    launched = np.minimum(start, np.minimum.accumulate(np.where(unknown, np.inf, launches.call_start)[::-1])[::-1])
    launched = np.where(unknown, launched, launches.call_start)
    order = np.argsort(launched, kind="stable")
    done = np.append(-np.inf, np.maximum.accumulate(end[order]))

    def when_done(times: Floats) -> Floats:
        later: Floats = np.maximum(times, done[np.searchsorted(launched[order], times)])
        return later

    return Steps(steps.numbers, when_done(steps.start), when_done(steps.end))


def working_stretch(busy: Spans) -> Steps:
    """Without steps: first event to last, less one long wait at either end, which is the profiler's own doing."""
    first, last = 0, len(busy.start) - 1
    gaps = busy.start[1:] - busy.end[:-1]
    if len(gaps) and gaps.max() > 0.5 * (busy.end[-1] - busy.start[0]):
        widest = int(gaps.argmax())
        work_before = float(busy.before(busy.end[widest : widest + 1])[0])
        if work_before < 0.02 * busy.total:
            first = widest + 1
        elif work_before > 0.98 * busy.total:
            last = widest
    return Steps([0], busy.start[first : first + 1], busy.end[last : last + 1])
