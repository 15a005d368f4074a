"""Autograd's anomaly detection stores a traceback for each operator, and checks each gradient for NaNs."""

from .._measure import owners, profile
from .._measure.evidence import Evidence
from .._measure.intervals import Spans
from .._measure.summary import Cost
from .._measure.window import Window
from .._traces.links import NO_ROW
from .._traces.names import BACKWARD_NODE
from .._traces.table import Kind
from . import _kernels
from ._finding import Finding, all_ranks, cost_share, typical

URGENCY = 3
CHECKED_SHARE = 0.3  # Of the backward pass's nodes. Some give no gradient to check.
EXPLAINS = ("host_bound", "blocking_reads", "host_code", "small_batch", "one_at_a_time", "slow_kernel")


class Measured(Cost):
    """The time of the checks, where they show."""


def measure(window: Window) -> Measured | None:
    trace = window.trace
    checks = trace.rows(Kind.OPERATOR, named=r"^aten::isnan$")
    nodes = trace.enclosing(checks, Kind.OPERATOR, named=BACKWARD_NODE) if len(checks) else checks
    if len(set(nodes.tolist()) - {NO_ROW}) <= CHECKED_SHARE * len(trace.rows(Kind.OPERATOR, named=BACKWARD_NODE)):
        return None
    calls = trace.rows(Kind.OPERATOR, named=r"^aten::(isnan|_is_any_true|any|item|is_nonzero)$")
    calls = calls[trace.enclosing(calls, Kind.OPERATOR, named=BACKWARD_NODE) != NO_ROW]
    if not window.has_device:
        return Measured(window.per_step(lambda _: Spans.of(trace, calls)))
    return Measured(_kernels.time_and_place(window, owners.work_of(window, calls, with_backward=False))[0])


def judge(evidence: Evidence) -> Finding | None:
    checking = cost_share(evidence, Measured)
    if checking is None and not evidence.facts.anomaly_detection:
        return None
    steps = evidence.profile.steps
    tracebacks = [each for each in steps if any(function.endswith("format_stack") for _, _, function in each.stack)]
    if evidence.on_device:  # Each check waits for the device, so none of the host's time is hidden.
        share = (checking or 0) + typical(evidence.usable, lambda each: each.split.share("host"))
    else:
        recording = profile.total(tracebacks) / (profile.total(steps) or 1)
        share = recording + (checking or 0)
    return Finding(
        cause="anomaly",
        ranks=all_ranks(evidence),
        step_share=min(share, 0.95) if share >= 0.05 else None,
        title="Autograd's anomaly detection is on",
        message="It stores a traceback for each operator of the forward pass, and checks each gradient for NaNs.",
        fix="It is meant for debugging. Remove torch.autograd.set_detect_anomaly(True), or detect_anomaly=True.",
        where=evidence.mention("anomaly") or profile.hottest(tracebacks),
    )
