"""What a rank's busy time goes to, from the sums in its summary."""

from .._records.summary import Summary, Total
from .._traces.names import is_light_work, is_matrix_work
from .evidence import Evidence

TINY_OPERATOR_MS, SHORTEST_KERNEL_MS = 0.01, 0.002
SHORT_CALL_MS = 0.025  # On CPUs, so short a call is mostly overhead, and gains nothing from threads.


def operators(summary: Summary) -> list[Total]:
    """By the time of their kernels, or on CPUs by their own."""
    return (summary.device_operators or []) if summary.device else summary.operators


def step_share(summary: Summary, part: Total, table: list[Total]) -> float:
    """Of one row of a table that adds up to the rank's compute time."""
    return summary.split.share("compute") * part.ms / (sum(each.ms for each in summary.kernels or table) or 1)


def overhead_share(summary: Summary) -> float:
    """Python's time, and that of operators too small to do real work, as in a loop over a tensor's elements."""
    tiny = (each for each in summary.operators if each.ms < TINY_OPERATOR_MS * each.calls)
    return summary.split.share("host") + sum(step_share(summary, each, summary.operators) for each in tiny)


def in_long_calls(evidence: Evidence, least_ms: float) -> float:
    """On CPUs, the share of a step in operators whose mean call is so long. Profiling stretches only the rest."""
    summary = evidence.usable[0]
    long = (each for each in summary.operators if each.ms >= least_ms * each.calls and "aten::" in each.name)
    share = sum(step_share(summary, each, summary.operators) for each in long)
    return min(1.0, share * max(1.0, evidence.distortion or 1.0))


def matrix_share(summary: Summary) -> float:
    """Of compute. A kernel whose name says nothing is known by its operator."""
    whole = sum(each.ms for each in summary.kernels or summary.operators) or 1
    by_kernel = sum(each.ms for each in summary.kernels if is_matrix_work(each.name))
    by_operator = sum(each.ms for each in operators(summary) if is_matrix_work(each.name))
    light = sum(each.ms for each in summary.kernels if is_light_work(each.name))
    return min(1.0, max(by_kernel, min(by_operator, whole - light)) / whole)
