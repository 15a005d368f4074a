"""cuDNN's benchmark tries its algorithms again for each new shape."""

import numpy as np

from .._measure.evidence import Evidence
from .._measure.intervals import Spans
from .._measure.summary import Cost
from .._measure.window import Window
from .._traces.links import NO_ROW
from .._traces.table import Kind
from ._finding import NOTABLE_SHARE, Finding, all_ranks, cost_share, in_every_step, of_step

LEAST_SHAPES = 8
EXPLAINS = ("blocking_reads", "allocator_calls", "host_bound", "small_batch", "layout_conversions")
_TITLE = "cuDNN's benchmark runs again whenever a shape changes"
_FIX = "Set torch.backends.cudnn.benchmark = False, or pad the inputs to a few fixed shapes."


class Measured(Cost):
    pass


def measure(window: Window) -> Measured | None:
    """A convolution waits for the device only to time its algorithms."""
    if not window.has_device:
        return None
    trace = window.trace
    waits = trace.rows(Kind.RUNTIME, named="(Event|Device)Synchronize")
    calls = np.unique(trace.enclosing(waits, Kind.OPERATOR, named=r"^aten::.*convolution"))
    trials = Spans.of(trace, calls[calls != NO_ROW])
    in_steps = trials.between(window.start, window.end) > 0
    recurs = len(in_steps) > 1 and in_steps.sum() >= max(2, len(in_steps) / 2)
    return Measured(window.per_step(lambda _: trials) if recurs else 0.0)


def judge(evidence: Evidence) -> Finding | None:
    share, facts, where = cost_share(evidence, Measured), evidence.facts, evidence.mention("benchmark")
    if share is not None and share >= NOTABLE_SHARE and facts.cudnn_benchmark is not False:
        message = f"Convolutions time their algorithms in step after step, for {of_step(evidence, share)}."
        return in_every_step(evidence, share, cause="benchmark", title=_TITLE, message=message, fix=_FIX, where=where)
    sizes = [each.elements for log in evidence.logs[:1] for each in log.log.items]
    changing = len(set(sizes)) >= max(LEAST_SHAPES, 0.8 * len(sizes))
    if share is not None or not (facts.cudnn_benchmark and facts.model_device == "cuda" and changing):
        return None
    return Finding(
        cause="benchmark",
        ranks=all_ranks(evidence),
        confidence="low",
        title=_TITLE,
        message=f"It is on, and the input had {len(set(sizes))} sizes in {len(sizes)} steps. That matters only "
        "for convolutions.",
        fix=_FIX,
        where=where,
    )
