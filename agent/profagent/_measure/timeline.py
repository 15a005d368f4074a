"""Cuts a typical step out of a trace, small enough for a web page."""

import numpy as np

from .._traces.links import Floats, Indices
from .._traces.table import ACTIVITY, ON_DEVICE, Kind, Numbering, Trace
from .summary import Timeline
from .window import Window

MAX_SPANS = 1500
MAX_LANES = 12
MAX_DEPTH = 4
MAX_NAME = 160
_PARTS = {
    Kind.LOADER: "loader",
    Kind.HOST_COLLECTIVE: "communication",
    Kind.COLLECTIVE: "communication",
    Kind.COPY: "copies",
    Kind.RUNTIME: "host",
    Kind.ANNOTATION: "idle",
}


def _depths(start: Floats, end: Floats) -> Indices:
    """For spans in order of start: how many earlier ones are still open."""
    before = np.arange(len(start))
    depth: Indices = before - np.minimum(before, np.searchsorted(np.sort(end), start, "right"))
    return depth


def typical_step(trace: Trace, rank: int) -> Timeline | None:
    shown = trace.mask(*(kind for kind in ACTIVITY if kind != Kind.STEP))
    if not shown.any():
        return None
    window = Window(trace)
    title, (begin, end), steps = "the whole window", trace.extent, window.counted
    if steps.numbers:
        at = int(np.argsort(steps.end - steps.start)[(len(steps.numbers) - 1) // 2])
        title, begin, end = f"step {steps.numbers[at]}", float(steps.start[at]), float(window.end[at])
    elif window.start_up_us and not window.spoiled_by:
        title, begin = "the window after start-up", float(window.start[0])
    rows = np.flatnonzero(shown & (trace.end > begin) & (trace.start < end))
    rows = rows[np.argsort(trace.start[rows] - trace.end[rows], kind="stable")]
    is_on_device = trace.mask(*ON_DEVICE)
    on_device = is_on_device[rows]
    rows = np.concatenate([rows[~on_device][: MAX_SPANS // 2], rows[on_device][: MAX_SPANS // 2]])
    rows = rows[np.lexsort((-trace.end[rows], trace.start[rows], is_on_device[rows]))]
    names, spans, lanes = Numbering(), [], list(dict.fromkeys(trace.lane[rows].tolist()))[:MAX_LANES]
    for number, lane in enumerate(lanes):
        own = rows[trace.lane[rows] == lane]
        for row, depth in zip(own.tolist(), _depths(trace.start[own], trace.end[own]).tolist(), strict=True):
            if depth < MAX_DEPTH:
                start, stop = max(begin, float(trace.start[row])), min(end, float(trace.end[row]))
                times = round((start - begin) / 1000, 4), round((stop - start) / 1000, 4)
                part = _PARTS.get(Kind(trace.kind[row]), "compute")
                spans.append((number, depth, *times, names[trace.name(row)[:MAX_NAME]], part))
    return Timeline(rank, title, (end - begin) / 1000, [trace.lanes[lane].name for lane in lanes], list(names), spans)
