"""For the findings that charge the time of certain kernels."""

import numpy as np

from .._measure.evidence import Evidence
from .._measure.intervals import Spans
from .._measure.places import Place
from .._measure.summary import Cost
from .._measure.window import Window
from .._traces.links import Indices
from .._traces.names import matrix_precision
from .._traces.table import HOST, Kind


class KernelCost(Cost):
    where: Place | None = None  # The function that launched most of them, where the trace has Python frames.


def time_and_place(window: Window, rows: Indices) -> tuple[float, Place | None]:
    trace = window.trace
    if not len(rows):
        return 0.0, None
    on = trace.device[rows]
    ms = window.per_step(lambda each: Spans.of(trace, rows[(on == each.device) | (on == HOST)]) & each.compute)
    return ms, window.callers.maker_of(rows) if window.callers else None


def in_format(window: Window, precision: str) -> Indices:
    trace = window.trace
    labels = zip(trace.kinds, trace.names, strict=True)
    wanted = {
        at for at, (kind, name) in enumerate(labels) if kind == Kind.KERNEL and matrix_precision(name) == precision
    }
    rows = trace.rows(Kind.KERNEL)
    return rows[np.isin(trace.label[rows], list(wanted))]


def narrow_format(evidence: Evidence) -> str:
    """The 16-bit format that the model uses already, if it does."""
    facts = evidence.facts
    if named := [each for each in (facts.autocast, facts.dtype) if each in ("bfloat16", "float16")]:
        return named[0]
    times = [(matrix_precision(each.name), each.ms) for summary in evidence.usable[:1] for each in summary.kernels]
    narrow, known = sum(ms for kind, ms in times if kind == "narrow"), sum(ms for kind, ms in times if kind)
    return "16 bits" if narrow > 0.1 * known else ""
