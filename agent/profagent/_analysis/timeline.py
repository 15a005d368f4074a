"""Cuts a typical step out of a trace, small enough for a web page."""

import numpy as np

from .._traces.table import Kind, Numbering, Trace
from . import steps
from .reduce import MAX_NAME, nesting
from .summary import Timeline

MAX_SPANS = 1500
MAX_LANES = 12
MAX_DEPTH = 4
_PARTS = {
    Kind.LOADER: "loader",
    Kind.HOST_COLLECTIVE: "communication",
    Kind.COLLECTIVE: "communication",
    Kind.COPY: "copies",
    Kind.RUNTIME: "host",
    Kind.ANNOTATION: "idle",
}


def typical_step(trace: Trace, rank: int) -> Timeline | None:
    if not len(trace.start):
        return None
    found, launches = steps.on_host(trace), steps.Launches.of(trace)
    title, begin, end = "the whole window", float(trace.start.min()), float(trace.end.max())
    if found.numbers:
        skipped = int(len(found.numbers) >= 3)  # Profiling disturbs the first most.
        lengths = (found.end - found.start)[skipped:]
        at = skipped + int(np.argsort(lengths)[(len(lengths) - 1) // 2])
        last = steps.on_device(trace, found, launches) if len(launches.rows) else found
        title, begin, end = f"step {found.numbers[at]}", float(found.start[at]), float(last.end[at])
    rows = np.flatnonzero((trace.end > begin) & (trace.start < end) & (trace.kind != Kind.STEP))
    rows = rows[np.argsort(trace.start[rows] - trace.end[rows], kind="stable")]
    on_device = trace.kind[rows] >= Kind.KERNEL
    rows = np.concatenate([rows[~on_device][: MAX_SPANS // 2], rows[on_device][: MAX_SPANS // 2]])
    rows = rows[np.lexsort((-trace.end[rows], trace.start[rows], trace.kind[rows] >= Kind.KERNEL))]
    names, spans, lanes = Numbering(), [], list(dict.fromkeys(trace.lane[rows].tolist()))[:MAX_LANES]
    for number, lane in enumerate(lanes):
        own = rows[trace.lane[rows] == lane]
        for row, depth in zip(own.tolist(), nesting(trace.start[own], trace.end[own]).tolist(), strict=True):
            if depth < MAX_DEPTH:
                start, stop = max(begin, float(trace.start[row])), min(end, float(trace.end[row]))
                times = round((start - begin) / 1000, 4), round((stop - start) / 1000, 4)
                part = _PARTS.get(Kind(trace.kind[row]), "compute")
                spans.append((number, depth, *times, names[trace.name(row)[:MAX_NAME]], part))
    return Timeline(rank, title, (end - begin) / 1000, [trace.lanes[lane] for lane in lanes], list(names), spans)
