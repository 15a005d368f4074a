"""The host waits for a result, such as .item(), and the device then runs out of work."""

from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from .._measure.division import LAUNCH_LATENCY_US, Division
from .._measure.evidence import Evidence
from .._measure.functions import hottest
from .._measure.intervals import Spans
from .._measure.places import Place
from .._measure.summary import Cost
from .._measure.window import Window
from .._traces.links import Indices
from .._traces.names import SCALAR_READ, TO_HOST
from .._traces.table import Kind
from ._finding import NOTABLE_SHARE, Finding, cost_share, device_word, in_every_step, of_step

ROUND_TRIP_US = 1000.0  # A wait during which the device is idle for longer is waiting for something else.
_READS = r"^aten::(item|_local_scalar_dense|nonzero|is_nonzero|to|equal|masked_select|index|unique\w*)$"


class Measured(Cost):
    PART: ClassVar[str] = "host"

    call: str  # The operator in which the host waits most.
    where: Place | None = None


def _blocking_calls(device: Division) -> Indices:
    trace = device.trace
    copying, waits = trace.rows(Kind.RUNTIME, named="Memcpy"), trace.rows(Kind.RUNTIME, named="Synchronize")

    def launches(pattern: str) -> NDArray[np.bool_]:
        launched = np.zeros(len(trace.start) + 1, bool)  # The last entry is for copies without a launch.
        launched[trace.launch_of(trace.rows(Kind.COPY, named=pattern))] = True
        return launched[copying]

    # ROCm copies with a kernel whose name gives no direction, so the operator has to tell.
    in_item = device.spans(Kind.OPERATOR, named=SCALAR_READ).between(trace.start[copying], trace.end[copying]) > 0
    is_read = launches(TO_HOST) | in_item
    # A download into pinned memory holds up the host only if it is then waited for.
    awaited = Spans.of(trace, waits).between(trace.end[copying], trace.end[copying] + LAUNCH_LATENCY_US) > 0
    in_background = launches("Pinned") & trace.mask(Kind.RUNTIME, named="Async")[copying] & ~awaited
    # The wait that follows an upload belongs to that copy, and is no read.
    if len(uploads := np.sort(trace.end[copying[~is_read]])):
        since = trace.start[waits] - uploads[np.maximum(np.searchsorted(uploads, trace.start[waits], "right") - 1, 0)]
        waits = waits[(since < 0) | (since > LAUNCH_LATENCY_US)]
    return np.concatenate([copying[is_read & ~in_background], waits])


def _idle_from_waits(device: Division, calls: Indices) -> Spans:
    """The round trip of each wait, and the idle time after it up to the lead over the device that it threw away."""
    trace = device.trace
    waits = Spans.of(trace, calls, bridge=LAUNCH_LATENCY_US)
    until = np.append(waits.start, trace.extent[1])[1:]
    lead_used_up = device.host.time_at(device.host.before(waits.end) + waits.end - waits.start)
    short = calls[device.host.between(trace.start[calls], trace.end[calls]) < ROUND_TRIP_US]
    after = Spans.union(waits.end, np.clip(lead_used_up, waits.end, until))
    return device.host & (after | Spans.of(trace, short, bridge=LAUNCH_LATENCY_US))


def measure(window: Window) -> Measured | None:
    if not window.has_device:
        return None
    trace, calls = window.trace, _blocking_calls(window.divisions[0])
    waits, reads = Spans.of(trace, calls), trace.rows(Kind.OPERATOR, named=_READS)
    waited = np.bincount(trace.label[reads], waits.between(trace.start[reads], trace.end[reads]))
    call = trace.names[int(waited.argmax())] if waited.sum() > 0.5 * waits.total else "synchronize"
    where = window.callers.maker_of(calls) if window.callers else None
    return Measured(window.per_step(lambda device: _idle_from_waits(device, calls)), call, where)


def judge(evidence: Evidence) -> Finding | None:
    share = cost_share(evidence, Measured)
    if share is None or share < NOTABLE_SHARE:
        return None
    call, device = evidence.sections(Measured)[0][1].call, device_word(evidence)
    return in_every_step(
        evidence,
        share,
        waiting=True,
        cause="sync",
        title=f"Reading tensors makes the host wait, and then the {device}",
        message=f"Because the host waits in {call}, the {device} has no work for {of_step(evidence, share)}.",
        fix="Take .item(), .cpu(), print(tensor) and synchronize() out of the step: sum on the device, "
        "and read rarely.",
        where=hottest(evidence, by=Measured),
    )
