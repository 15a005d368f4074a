"""Tensors nearly fill the device's memory."""

from .._measure.evidence import Evidence
from .._text import size
from ._finding import Finding

MEMORY_SHARE = 0.9


def judge(evidence: Evidence) -> Finding | None:
    facts = {each.rank: each.facts for each in evidence.ranks} | {
        each.rank: each.facts for each in evidence.logs if each.facts.device_bytes
    }
    full = {
        rank: f for rank, f in facts.items() if f.device_bytes and f.peak_device_bytes > MEMORY_SHARE * f.device_bytes
    }
    if not full:
        return None
    worst = max(full.values(), key=lambda each: each.peak_device_bytes)
    return Finding(
        cause="memory",
        ranks=sorted(full),
        title="Device memory is nearly full",
        message=f"Tensors peak at {size(worst.peak_device_bytes)} of {size(worst.device_bytes)}, where the allocator "
        "starts to retry and a larger sample can end the job.",
        fix="Use activation checkpointing or a smaller batch; set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True.",
    )
