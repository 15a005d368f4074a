"""A Python loop calls thousands of operators in a step on CPUs, and starting them costs more than their work."""

import numpy as np

from .._measure import busy, profile
from .._measure.evidence import Evidence
from .._measure.summary import Section
from .._measure.window import Window
from .._probe import frames
from .._traces.links import NO_ROW
from .._traces.table import Kind
from ._finding import Finding, in_every_step, typical

IS_FALLBACK = True
EXPLAINS = ("slow_kernel",)
LEAST_CALLS = 2000
OVERHEAD_SHARE = 0.7


class Measured(Section):
    calls: float  # In a step, from Python: not those that another operator or the backward pass makes.


def measure(window: Window) -> Measured | None:
    if window.has_device:
        return None
    trace = window.trace
    rows = trace.rows(Kind.OPERATOR, named=r"^aten::")
    starts = np.sort(trace.start[rows[trace.enclosing(rows, Kind.OPERATOR) == NO_ROW]])
    return Measured(float(np.mean(np.searchsorted(starts, window.end) - np.searchsorted(starts, window.start))))


def judge(evidence: Evidence) -> Finding | None:
    calls = min((section.calls for _, section in evidence.sections(Measured)), default=0)
    overhead = typical(evidence.usable, busy.overhead_share)
    if calls < LEAST_CALLS or overhead < OVERHEAD_SHARE or not (evidence.logs or evidence.usable[0].step_count):
        return None
    steps = evidence.profile.steps
    loop = next(iter(profile.by_function(each for each in steps if each.activity in (frames.MODEL, ""))), [])
    # The backward pass repeats the loop's operators. The window may hold only part of a step, and so overstate them.
    sampled = profile.total(loop) + profile.total(each for each in steps if each.activity == frames.BACKWARD)
    over = "" if evidence.usable[0].step_count else "over "
    return in_every_step(
        evidence,
        min(overhead, sampled / profile.total(steps)) if loop else overhead,
        waiting=not loop,
        cause="host",
        title=f"A Python loop calls {over}{calls:,.0f} tiny operators a step",
        message=f"Starting them, and the Python between them, is {overhead:.0%} of the recorded time.",
        fix="Work on whole tensors: one product, torch.cdist, gather or a mask in place of a loop over elements or "
        "pairs, and nn.LSTM or nn.GRU in place of a loop over cells.",
        where=profile.hottest(loop),
    )
