"""CUDA_LAUNCH_BLOCKING=1 makes each launch wait for its kernel, so the host never gets ahead of the device."""

from .._measure.evidence import Evidence
from .._measure.summary import Section
from .._measure.window import Window
from .._traces.table import Kind
from ._finding import Finding, in_every_step, of_step, typical

URGENCY = 3
BLOCKED_SHARE = 0.9
LEAST_KERNELS, LEAST_KERNEL_US = 10, 20.0  # A shorter kernel can end before its launch returns anyway.
EXPLAINS = ("host_bound", "small_batch", "blocking_reads")


class Measured(Section):
    blocked: bool


def measure(window: Window) -> Measured | None:
    if not window.has_device:
        return None
    trace, launches = window.trace, window.launches
    start, end = trace.start[launches.rows], trace.end[launches.rows]
    telling = (
        (trace.kind[launches.rows] == Kind.KERNEL) & (end - start >= LEAST_KERNEL_US) & (launches.call_start <= start)
    )
    return Measured(
        bool(telling.sum() >= LEAST_KERNELS and (launches.call_end >= end)[telling].mean() >= BLOCKED_SHARE)
    )


def judge(evidence: Evidence) -> Finding | None:
    variables, sections = evidence.facts.variables, evidence.sections(Measured)
    named = [name for name in ("CUDA_LAUNCH_BLOCKING", "HIP_LAUNCH_BLOCKING") if variables.get(name) == "1"]
    # The variable counts only if it was set before CUDA started, so a trace knows better.
    if not (any(each.blocked for _, each in sections) if sections else named and evidence.facts.accelerator):
        return None
    share, message = None, "Each launch returns only when its kernel has ended."
    if sections:
        idle = typical(evidence.usable, lambda each: each.split.share("host") + each.split.share("idle"))
        share = min(idle, 1 - idle)  # The host's time can hide only behind as much of the device's.
        message += f" So the GPU idles for {of_step(evidence, idle)}."
    name = next(iter(named), "CUDA_LAUNCH_BLOCKING")
    return in_every_step(
        evidence,
        share,
        cause="launch_blocking",
        title=f"{name}=1 {'is' if named else 'seems to be'} set",
        message=message,
        fix=f"It is meant for debugging. Take it out of the script and the job's environment: unset {name}",
        where=evidence.mention("launch_blocking"),
    )
