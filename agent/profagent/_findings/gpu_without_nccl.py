"""GPU ranks whose collectives run on the CPU, as under Gloo."""

from .._measure.evidence import Evidence
from .._measure.summary import Cost
from .._measure.window import Window
from .._traces.table import Kind
from ._finding import Finding, cost_share, in_every_step, of_step, typical

LEAST_SHARE = 0.05


class Measured(Cost):
    pass


def measure(window: Window) -> Measured | None:
    if not window.has_device:
        return None
    return Measured(window.per_step(lambda device: device.communication - device.spans(Kind.COLLECTIVE)))


def judge(evidence: Evidence) -> Finding | None:
    share = cost_share(evidence, Measured)
    if share is None or share < LEAST_SHARE or typical(evidence.usable, lambda each: each.counts.get("collective", 0)):
        return None
    return in_every_step(
        evidence,
        share,
        waiting=True,
        cause="communication",
        title="GPU ranks communicate through the host, not through NCCL",
        message=f"Collectives run on the CPU, and the GPU waits for them for {of_step(evidence, share)}.",
        fix='Call torch.distributed.init_process_group("nccl").',
    )
