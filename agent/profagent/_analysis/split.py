"""Divides time among compute, communication, copies, loader, host and idle, and measures particular costs."""

from dataclasses import dataclass, field

import numpy as np

from .._traces.table import COMPUTE, Floats, Indices, Kind, Trace
from .intervals import Spans
from .steps import Launches
from .summary import Device

LAUNCH_LATENCY_US = 50.0
LONG_WAIT_US = 10_000.0
_MATRIX = r"gemm|conv(?!ert)|wgrad|dgrad|fprop|scudnn|winograd|Cijk_"
_SINGLE_PRECISION = r"sgemm|scudnn|<float|f32f32|simt|ffma|_SB_|[a-z]IffL?|IfL"
_TENSOR_CORES = r"tensorop|[sh]884|[sh]1688|16816|[hw]mma|gmma|tf32|tensor\d+x\d+|nvjet|_MI\d|[Hh]alf|f16"
FP32_MATRIX_KERNEL = rf"(?s)^(?!.*(?:{_TENSOR_CORES}))(?=.*(?:{_MATRIX}))(?=.*(?:{_SINGLE_PRECISION}))"
_COMPILING = r"^(_compile\b|entire_frame_compile|compile_fx)|\(dynamo_timed\)$"
_READS = r"^aten::(item|_local_scalar_dense|nonzero|is_nonzero|to|equal|masked_select|index|unique\w*)$"


@dataclass
class Division:
    """`parts` are disjoint; what they leave of a step goes to `remainder`."""

    parts: dict[str, Spans]
    remainder: str
    costs: dict[str, Spans] = field(default_factory=dict)
    blocked: tuple[Spans, Floats] | None = None
    device: Device | None = None


def _spans(trace: Trace, *kinds: Kind, named: str | None = None) -> Spans:
    return Spans.of(trace, trace.rows(*kinds, named=named))


def _loader(trace: Trace) -> Spans:
    """A loader on a prefetching thread holds up nothing by itself."""
    rows, steps = trace.rows(Kind.LOADER), trace.rows(Kind.STEP)
    return Spans.of(trace, rows[np.isin(trace.lane[rows], trace.lane[steps])] if len(steps) else rows)


def on_host(trace: Trace) -> Division:
    loader, collectives = _loader(trace), _spans(trace, Kind.HOST_COLLECTIVE)
    compiling = _spans(trace, Kind.OPERATOR, Kind.ANNOTATION, named=_COMPILING)
    # Outer operators, such as autograd's, can contain the wait for a collective; aten's cannot.
    waiting = collectives - _spans(trace, Kind.OPERATOR, named="^aten::") - loader
    compute = _spans(trace, Kind.OPERATOR) - waiting - loader - compiling
    return Division({"compute": compute, "communication": waiting, "loader": loader}, "host", {"compiling": compiling})


def on_device(trace: Trace, launches: Launches) -> Division:
    compute, collectives = _spans(trace, *COMPUTE), _spans(trace, Kind.COLLECTIVE)
    kernels = compute | collectives
    busy = kernels | _spans(trace, Kind.COPY)
    starved = _starved(trace, busy, launches)
    loader = starved & _loader(trace)
    on_host_wire = _spans(trace, Kind.HOST_COLLECTIVE) - kernels - loader
    host = starved - loader - on_host_wire
    parts = {
        "compute": compute,
        "communication": (kernels - compute) | on_host_wire,
        "copies": busy - kernels - on_host_wire,
        "loader": loader,
        "host": host,
    }
    costs = {
        "pageable_copies": _spans(trace, Kind.COPY, named=r"HtoD \(Pageable") - kernels,
        "fp32": _spans(trace, Kind.KERNEL, named=FP32_MATRIX_KERNEL),
        "compiling": _spans(trace, Kind.OPERATOR, Kind.ANNOTATION, named=_COMPILING) & host,
        "host_collectives": on_host_wire,
        "long_waits": host.longer_than(LONG_WAIT_US),
    }
    span = float(busy.end[-1] - busy.start[0])
    raw = (span, compute.total, collectives.total, kernels.total - compute.total, busy.total - kernels.total)
    device = Device(*(round(value / 1000, 6) for value in (*raw, span - busy.total)))
    return Division(parts, "idle", costs, _blocked(trace, host), device)


def _starved(trace: Trace, busy: Spans, launches: Launches) -> Spans:
    """The device's idle time during which nothing was queued for it."""
    gaps = ~busy
    gaps.start[0], gaps.end[-1] = trace.start.min(), trace.end.max()
    if np.isnan(launches.call_start).all():
        return gaps & _loader(trace)
    following = np.minimum(np.searchsorted(trace.start[launches.rows], gaps.end), len(launches.rows) - 1)
    call_start = np.nan_to_num(launches.call_start, nan=np.inf)
    first_queued = np.minimum.accumulate(call_start[::-1])[::-1][following]
    handed_over = np.where(
        first_queued < call_start[following], first_queued, np.nan_to_num(launches.call_end[following], nan=np.inf)
    )
    end = np.minimum(gaps.end, handed_over + LAUNCH_LATENCY_US)
    end[-1] = gaps.end[-1]
    empty_queue = (first_queued >= gaps.start - LAUNCH_LATENCY_US) & (end > gaps.start)
    empty_queue[-1] = True
    return Spans(gaps.start[empty_queue], end[empty_queue])


def _blocking_calls(trace: Trace) -> Indices:
    """Waits for a result. The wait that follows a copy to the device is that copy's, not a read."""
    copies_back = trace.link[trace.rows(Kind.COPY, named="DtoH")]
    copying = trace.rows(Kind.RUNTIME, named="Memcpy")
    waits = trace.rows(Kind.RUNTIME, named="Synchronize")
    reads = copying[np.isin(trace.link[copying], copies_back)]
    uploads = np.sort(trace.end[np.setdiff1d(copying, reads)])
    if len(uploads):
        since = trace.start[waits] - uploads[np.maximum(np.searchsorted(uploads, trace.start[waits], "right") - 1, 0)]
        waits = waits[(since < 0) | (since > LAUNCH_LATENCY_US)]
    return np.concatenate([reads, waits])


def _blocked(trace: Trace, host: Spans) -> tuple[Spans, Floats]:
    """A wait costs the idle time that follows it, and at most the lead over the device that it threw away."""
    waits = Spans.of(trace, _blocking_calls(trace), bridge=LAUNCH_LATENCY_US)
    until = np.append(waits.start, trace.end.max())[1:]
    idle_after = host.between(waits.end, until)
    return waits, np.minimum(idle_after, waits.end - waits.start)


def blocking_operator(trace: Trace, waits: Spans) -> str:
    rows = trace.rows(Kind.OPERATOR, named=_READS)
    waited = np.bincount(trace.label[rows], waits.between(trace.start[rows], trace.end[rows]))
    return trace.names[int(waited.argmax())] if waited.sum() > 0.5 * waits.total else "synchronize"
