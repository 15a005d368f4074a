"""The device's memory is given back to the driver and asked for again, as torch.cuda.empty_cache() does."""

from typing import ClassVar

from .._measure.evidence import Evidence
from .._measure.functions import hottest
from .._measure.places import Place
from .._measure.summary import Cost
from .._measure.window import Window
from .._traces.table import Kind
from ._finding import NOTABLE_SHARE, Finding, cost_share, in_every_step, of_step

_FREE, _ALLOCATE = (
    r"^(cuda|hip)Free(_v\d+)?$|^cuMem(Unmap|Release)",
    r"^(cuda|hip)Malloc(_v\d+)?$|^cuMem(Create|Map|SetAccess)",
)


class Measured(Cost):
    PART: ClassVar[str] = "host"
    where: Place | None = None


def measure(window: Window) -> Measured | None:
    if not window.has_device:
        return None
    frees = window.trace.rows(Kind.RUNTIME, named=_FREE)
    # Allocations without frees are a cache that is still filling, and frees in one step of many are no habit.
    if (
        not len(frees)
        or (window.divisions[0].spans(Kind.RUNTIME, named=_FREE).between(window.start, window.end) > 0).mean() < 0.25
    ):
        return Measured(0.0)
    idle = window.per_step(lambda device: device.host & device.spans(Kind.RUNTIME, named=f"{_FREE}|{_ALLOCATE}"))
    return Measured(idle, window.callers.maker_of(frees) if window.callers else None)


def judge(evidence: Evidence) -> Finding | None:
    share = cost_share(evidence, Measured)
    if share is None or share < NOTABLE_SHARE:
        return None
    where = evidence.mention("empty_cache")
    fix = "Take torch.cuda.empty_cache() out of the loop."
    if "PYTORCH_NO_CUDA_MEMORY_CACHING" in evidence.facts.variables:
        fix = "Unset PYTORCH_NO_CUDA_MEMORY_CACHING."
    elif where is None:
        fix += " If there is none, memory is nearly full: set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True."
    return in_every_step(
        evidence,
        share,
        waiting=True,
        cause="allocator",
        title="The allocator frees and allocates device memory again and again",
        message=f"The GPU waits for cudaFree and cudaMalloc for {of_step(evidence, share)}.",
        fix=fix,
        where=where or hottest(evidence, by=Measured),
    )
