"""What a window shows of a job's habits, beside its times."""

import numpy as np

from .._measure import kernel_owners
from .._measure.intervals import Spans
from .._measure.window import Window
from .._records.summary import Signs
from .._traces.links import NO_ROW
from .._traces.names import BACKWARD_NODE, TO_DEVICE, TO_HOST
from .._traces.table import Kind, Trace, inputs_in

BLOCKED_SHARE = 0.9
LEAST_KERNELS, LEAST_KERNEL_US = 10, 20.0  # A shorter kernel can end before its launch returns anyway.
LEAST_CALLS, MOST_CALLS = 4, 256
LEAST_CPU_OPERATOR_US = 200.0  # A shorter one may only make a view, or reserve memory.
_ATEN = r"^aten::"
_RANGES = Kind.OPERATOR, Kind.ANNOTATION


def of(window: Window) -> Signs:
    trace = window.trace
    signs = Signs(
        data_parallel=window.has_device and bool(len(trace.rows(*_RANGES, named=r"^DataParallel\.forward$"))),
        between_stages=_is_between_stages(trace),
        reductions=_reductions(trace),
        growing_input=_growing_input(trace),
    )
    if window.has_device:
        signs.launches_block = _launches_block(window)
        signs.sees_every_kernel = not (window.lost.share or len(trace.rows(Kind.RUNTIME, named="GraphLaunch")))
        signs.on_the_cpu_ms = _on_the_cpu(window)
        signs.copying_ms = max(
            window.per_step(lambda each: each.spans(Kind.COPY, named=way))  # noqa: B023
            for way in (TO_DEVICE, TO_HOST)
        )
    else:
        rows = trace.rows(Kind.OPERATOR, named=_ATEN)
        starts = np.sort(trace.start[rows[trace.enclosing(rows, Kind.OPERATOR) == NO_ROW]])
        counts = window.in_steps(lambda start, end: np.diff(np.searchsorted(starts, [start, end]), axis=0)[0] * 1.0)
        signs.python_calls = float(counts.mean())
    return signs


def _launches_block(window: Window) -> bool:
    trace, launches = window.trace, window.launches
    start, end = trace.start[launches.rows], trace.end[launches.rows]
    is_kernel = trace.kind[launches.rows] == Kind.KERNEL
    telling = is_kernel & (end - start >= LEAST_KERNEL_US) & (launches.call_start <= start)
    return bool(telling.sum() >= LEAST_KERNELS and (launches.call_end >= end)[telling].mean() >= BLOCKED_SHARE)


def _on_the_cpu(window: Window) -> tuple[float, float]:
    trace, calls = window.trace, window.trace.rows(Kind.RUNTIME)
    rows = trace.rows(Kind.OPERATOR, named=_ATEN)
    rows = rows[trace.end[rows] - trace.start[rows] > LEAST_CPU_OPERATOR_US]
    if not len(rows) or not len(calls):
        return 0.0, 0.0
    callers = trace.enclosing(calls, Kind.OPERATOR, named=_ATEN)
    rows = rows[Spans.of(trace, callers[callers != NO_ROW]).between(trace.start[rows], trace.end[rows]) == 0]
    goes_back = trace.enclosing(rows, Kind.OPERATOR, named=BACKWARD_NODE) != NO_ROW
    forward, backward = Spans.of(trace, rows[~goes_back]), Spans.of(trace, rows[goes_back])
    return window.per_step(lambda each: each.host & forward), window.per_step(lambda each: each.host & backward)


def _is_between_stages(trace: Trace) -> bool:
    """NCCL's all-to-all runs in the SendRecv kernel too, so the calls must show."""
    calls = trace.rows(*_RANGES, Kind.HOST_COLLECTIVE, named=r"^(c10d::|gloo:|nccl:)(send|recv)")
    rows = trace.rows(Kind.COLLECTIVE, Kind.HOST_COLLECTIVE)
    lengths = trace.end[rows] - trace.start[rows]
    pairwise = trace.mask(Kind.COLLECTIVE, Kind.HOST_COLLECTIVE, named="(?i)send|recv")[rows]
    return bool(len(calls) and lengths[pairwise].sum() > lengths.sum() / 2)


def _reductions(trace: Trace) -> float:
    forwards = np.sort(trace.start[trace.rows(*_RANGES, named=r"^DistributedDataParallel\.forward$")])
    steps = np.sort(trace.start[kernel_owners.optimizer_steps(trace)])
    if not len(forwards) or not len(steps):
        return 0.0
    calls = trace.rows(*_RANGES, named=r"^(c10d::allreduce_|nccl:all_reduce)")
    calls = calls[trace.enclosing(calls, Kind.OPERATOR, named="AccumulateGrad") != NO_ROW]
    passes = np.unique(np.searchsorted(forwards, trace.start[calls[trace.start[calls] < steps[-1]]]))
    return round(len(passes) / len(steps), 2)


def _growing_input(trace: Trace) -> int:
    """An embedding whose input is one token longer in each call, with no backward pass."""
    rows = trace.rows(Kind.OPERATOR, named=r"^aten::embedding$")
    if len(rows) < LEAST_CALLS or len(trace.rows(Kind.OPERATOR, named=r"Backward\d*$")):
        return 0
    seen = (inputs_in(trace.details[at]) for at in trace.detail[rows[np.argsort(trace.start[rows])][:MOST_CALLS]])
    shapes = [each.shapes[:2] for each in seen if each and len(each.shapes) > 1 and each.shapes[1]]
    lengths = [indices[-1] for table, indices in shapes if table == shapes[0][0]]
    grows = len(lengths) >= LEAST_CALLS and (np.diff(lengths) == 1).mean() > 0.5
    return round(float(np.mean(lengths))) if grows else 0
