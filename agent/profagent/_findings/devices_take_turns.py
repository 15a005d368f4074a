"""One process has several devices, and each waits while another works."""

from .._measure.evidence import Evidence
from .._text import count
from ._finding import Finding, device_word, in_every_step, of_step, typical

WAIT_SHARE = 0.3


def judge(evidence: Evidence) -> Finding | None:
    share = typical(evidence.usable, lambda each: each.peer_wait_ms / each.split.total)
    if share < WAIT_SHARE:
        return None
    devices = count(max(len(each.devices) for each in evidence.usable), device_word(evidence))
    busy = typical(evidence.usable, lambda each: each.split.share("compute"))
    return in_every_step(
        evidence,
        share,
        cause="parallelism",
        title=f"The {devices} of one process take turns",
        message=f"On average each computes for {busy:.0%} of the time, and idles for {of_step(evidence, share)} while "
        "another works.",
        fix="If the model fits on one device, run a process on each with DistributedDataParallel. If not, shard it "
        "with FSDP, or pipeline micro-batches through its stages.",
    )
