"""Divides the parts of a window's step further. A moment goes to the first piece of the table that holds it."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .._measure import kernel_owners
from .._measure.division import Division
from .._measure.intervals import Spans
from .._measure.window import Window
from .._records.summary import Piece
from .._traces import names
from .._traces.links import NO_ROW, Indices
from .._traces.table import HOST, Kind
from . import reads
from .parts import Use

LONG_WAIT_US = 10_000.0  # Launching a kernel never takes so long.
LEAST_GAP_US = 2000.0  # Between marked steps. A shorter one is the loop's own overhead.
CHECKED_SHARE = 0.3  # Of the backward pass's nodes. Some give no gradient to check.
LEAST_CHAIN = 3

_FREE = r"^(cuda|hip)Free(_v\d+)?$|^cuMem(Unmap|Release)"
_ALLOCATE = r"^(cuda|hip)Malloc(_v\d+)?$|^cuMem(Create|Map|SetAccess)"
_UNFUSED = r"^(?!.*(Fused|AdamFunctor|LAMB))(?=.*(multi_tensor_apply|elementwise_kernel))"
_UNALIGNED = r"(tensorop|wmma)(?!_d).*_align[12](?!\d)"  # Without Tensor Cores, a name has `align1` for any size.
_CONVERSIONS = r"nchwToNhwc|nhwcToNchw|^batched_transpose_|transpose_(NCHW2CNHW|CNHW2NCHW)"
_DOUBLES = r"^(?!.*\b(float|Half|BFloat16)\b).*at::native.*[<(]double\b"
_NORMS = r"bn_[bf]w|batch_norm|clamp|threshold|Gelu"


class Found(NamedTuple):
    rows: Indices  # Of the events behind it, which lead to its place.
    spans: Callable[[Division], Spans] | None = None  # Where it is not just their own time.
    detail: str = ""


def _kernels(pattern: str) -> Callable[[Window], Found]:
    return lambda window: Found(window.trace.rows(Kind.KERNEL, named=pattern))


def _copies(pattern: str) -> Callable[[Window], Found]:
    def find(window: Window) -> Found:
        trace, rows = window.trace, window.trace.rows(Kind.COPY, named=pattern)
        pageable = (trace.end - trace.start)[np.intersect1d(rows, trace.rows(Kind.COPY, named="Pageable"))].sum()
        return Found(rows, detail="pageable" if pageable >= (trace.end - trace.start)[rows].sum() / 2 else "pinned")

    return find


def _tiny_copies(window: Window) -> Found:
    trace, rows = window.trace, window.trace.rows(Kind.COPY)
    return Found(rows[trace.end[rows] - trace.start[rows] < reads.TINY_COPY_US])


def _in_format(window: Window, precision: str) -> Indices:
    trace = window.trace
    labels = enumerate(zip(trace.kinds, trace.names, strict=True))
    wanted = [at for at, (kind, name) in labels if kind == Kind.KERNEL and names.matrix_precision(name) == precision]
    rows = trace.rows(Kind.KERNEL)
    return rows[np.isin(trace.label[rows], wanted)]


def _fp64(window: Window) -> Found:
    return Found(np.union1d(_in_format(window, "fp64"), window.trace.rows(Kind.KERNEL, named=_DOUBLES)))


def _benchmark(window: Window) -> Found | None:
    """A convolution waits for the device only to time its algorithms."""
    trace = window.trace
    waits = trace.rows(Kind.RUNTIME, named="(Event|Device)Synchronize")
    calls = np.unique(trace.enclosing(waits, Kind.OPERATOR, named=r"^aten::.*convolution"))
    in_steps = Spans.of(trace, calls[calls != NO_ROW]).between(window.start, window.end) > 0
    return Found(calls[calls != NO_ROW]) if in_steps.sum() >= max(2, len(in_steps) / 2) else None


def _plans(window: Window) -> Found:
    """cuDNN compiles an attention kernel for each new shape, which takes an H100's host 45 ms."""
    trace = window.trace
    calls = trace.rows(Kind.OPERATOR, named=r"^aten::_(cudnn_attention|scaled_dot_product_cudnn_attention)")
    return Found(calls[trace.end[calls] - trace.start[calls] > LONG_WAIT_US])


def _nan_checks(window: Window) -> Found | None:
    trace = window.trace
    checks = trace.rows(Kind.OPERATOR, named=r"^aten::isnan$")
    nodes = trace.enclosing(checks, Kind.OPERATOR, named=names.BACKWARD_NODE) if len(checks) else checks
    all_nodes = trace.rows(Kind.OPERATOR, named=names.BACKWARD_NODE)
    if len(set(nodes.tolist()) - {NO_ROW}) <= CHECKED_SHARE * len(all_nodes):
        return None
    calls = trace.rows(Kind.OPERATOR, named=r"^aten::(isnan|_is_any_true|any|item|is_nonzero)$")
    calls = calls[trace.enclosing(calls, Kind.OPERATOR, named=names.BACKWARD_NODE) != NO_ROW]
    return Found(kernel_owners.work_of(window, calls, with_backward=False) if window.has_device else calls)


def _fallbacks(window: Window) -> Found | None:
    """On CPUs, torch's slow convolutions are the usual ones for some sizes."""
    trace = window.trace
    kernels, calls = (
        trace.rows(Kind.KERNEL, named=names.SLOW_FALLBACK),
        trace.rows(Kind.OPERATOR, named=names.SLOW_CONVOLUTION),
    )
    if len(kernels):
        return Found(kernels, detail=trace.name(kernels[0])[:200])
    if not len(calls) or not window.has_device:
        return None
    rows = np.concatenate([calls, kernel_owners.work_of(window, calls)])
    return Found(rows, detail=trace.name(calls[0])[:200])


def _optimizer(window: Window, pattern: str | None = None) -> Found | None:
    trace, steps = window.trace, kernel_owners.optimizer_steps(window.trace)
    if not len(steps) or (pattern and not window.has_device):
        return None
    if not window.has_device:
        return Found(steps, lambda _: kernel_owners.optimizer_spans(trace), kernel_owners.optimizer_name(trace))
    rows = np.intersect1d(kernel_owners.optimizer_kernels(window), trace.rows(Kind.KERNEL, named=pattern))
    return Found(rows, detail=kernel_owners.optimizer_name(trace))


def _optimizer_wait(window: Window) -> Found | None:
    trace, steps = window.trace, kernel_owners.optimizer_steps(window.trace)
    if not len(steps) or not window.has_device:
        return None
    return Found(steps, lambda _: kernel_owners.optimizer_spans(trace), kernel_owners.optimizer_name(trace))


def _pointwise_chains(window: Window) -> Found:
    """The detail says how many times as fast they would be, if each chain took as long as one of its kernels."""
    trace, kernels = window.trace, window.trace.rows(Kind.KERNEL)
    kernels = kernels[np.lexsort((trace.start[kernels], trace.lane[kernels]))]
    is_pointwise = trace.mask(Kind.KERNEL, named=names.POINTWISE)[kernels]
    chain = np.cumsum(~is_pointwise)[is_pointwise]
    lengths = np.bincount(chain)[chain]
    rows, lengths = kernels[is_pointwise][lengths >= LEAST_CHAIN], lengths[lengths >= LEAST_CHAIN]
    times = trace.end[rows] - trace.start[rows]
    return Found(rows, detail=str(round(times.sum() / (times / lengths).sum())) if times.any() else "")


def _allocator(window: Window) -> Found | None:
    """Allocations without frees are a cache that is still filling, and frees in one step of many are no habit."""
    frees = window.trace.rows(Kind.RUNTIME, named=_FREE)
    if (Spans.of(window.trace, frees).between(window.start, window.end) > 0).mean() < 0.25:
        return None
    return Found(frees, lambda device: device.spans(Kind.RUNTIME, named=f"{_FREE}|{_ALLOCATE}"))


def _reads(window: Window) -> Found | None:
    if not window.has_device:
        return None
    calls = reads.blocking_calls(window.divisions[0])
    return Found(calls, lambda device: reads.idle_from(device, calls), reads.main_call(window.trace, calls))


def _between_steps(window: Window) -> Found | None:
    marked = window.steps.marked
    return Found(np.zeros(0, np.intp), lambda _: (~marked).longer_than(LEAST_GAP_US)) if marked else None


_TABLE: list[tuple[Use, tuple[str, ...], Callable[[Window], Found | None]]] = [
    (Use.BENCHMARK, ("compute", "host"), _benchmark),
    (Use.FALLBACK, ("compute", "host"), _fallbacks),
    (Use.NAN_CHECKS, ("compute",), _nan_checks),
    (Use.MATH_ATTENTION, ("compute", "copies"), lambda window: Found(kernel_owners.math_attention(window))),
    (Use.ATTENTION_BY_HAND, ("compute", "copies"), lambda window: Found(kernel_owners.attention_by_hand(window))),
    (Use.FP64, ("compute",), _fp64),
    (Use.UNFUSED_OPTIMIZER, ("compute",), lambda window: _optimizer(window, _UNFUSED)),
    (Use.OPTIMIZER, ("compute",), _optimizer),
    (Use.NORM_BY_HAND, ("compute",), lambda window: Found(kernel_owners.norms_by_hand(window))),
    (Use.LAYOUT, ("compute",), _kernels(_CONVERSIONS)),
    (Use.UNALIGNED, ("compute",), _kernels(_UNALIGNED)),
    (Use.FP32, ("compute",), lambda window: Found(_in_format(window, "fp32"))),
    (Use.TF32, ("compute",), lambda window: Found(_in_format(window, "tf32"))),
    (Use.POINTWISE, ("compute",), _pointwise_chains),
    (Use.NORMS, ("compute",), _kernels(_NORMS)),
    (Use.TINY_COPIES, ("copies",), _tiny_copies),
    (Use.PAGEABLE_UPLOADS, ("copies",), _copies(names.PAGEABLE_UPLOAD)),
    (Use.UPLOADS, ("copies",), _copies(names.TO_DEVICE)),
    (Use.DOWNLOADS, ("copies",), _copies(names.TO_HOST)),
    (
        Use.COMPILING,
        ("host",),
        lambda window: Found(window.trace.rows(Kind.OPERATOR, Kind.ANNOTATION, named=names.COMPILING)),
    ),
    (Use.ALLOCATOR, ("host",), _allocator),
    (Use.PLANS, ("host",), _plans),
    (Use.BETWEEN_STEPS, ("host",), _between_steps),
    (Use.READS, ("host",), _reads),
    (Use.OPTIMIZER_WAIT, ("host",), _optimizer_wait),
    (Use.HOST_CODE, ("host",), lambda _: Found(np.zeros(0, np.intp), lambda each: each.host.longer_than(LONG_WAIT_US))),
    (Use.LAUNCHES, ("host",), lambda _: Found(np.zeros(0, np.intp), lambda each: each.host)),
]


def _spans(found: Found, device: Division) -> Spans:
    if found.spans:
        return found.spans(device)
    on = device.trace.device[found.rows]
    return Spans.of(device.trace, found.rows[(on == device.device) | (on == HOST)])


def of(window: Window) -> list[Piece]:
    """What none of them holds stays with its part."""
    left = {part: [getattr(each, part) for each in window.divisions] for part in ("compute", "copies", "host")}
    pieces = []
    for use, parts, find in _TABLE:
        if (found := find(window)) is None or not (found.spans or len(found.rows)):
            continue
        spans = [_spans(found, each) for each in window.divisions]
        for part in parts:
            own = {each.device: a & b for each, a, b in zip(window.divisions, spans, left[part], strict=True)}
            if (ms := window.per_step(lambda each: own[each.device])) <= 0:  # noqa: B023
                continue
            left[part] = [a - b for a, b in zip(left[part], own.values(), strict=True)]
            where = None
            if callers := window.callers:
                where = (
                    callers.maker_of(found.rows) if len(found.rows) else callers.running_during(*[*own.values()][:1])
                )
            pieces.append(Piece(part, use.name, ms, where, found.detail))
    return pieces
