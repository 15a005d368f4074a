"""The GPU has too little to do, while most of its memory is free."""

from .._measure import hardware, items
from .._measure.evidence import Evidence
from .._probe import frames
from .._text import size
from . import host_bound
from ._finding import Finding, all_ranks, sampled_share

URGENCY = 1
MEMORY_SHARE = BUSY_SHARE = 0.5
IN_MODEL_SHARE = 0.7
MOST_GROWTH = 32
EXPLAINS = ("host_bound",)


def _idle_share(evidence: Evidence) -> float | None:
    """While the host launches the model's kernels. A larger batch does not help other host code."""
    if evidence.on_device:
        found = host_bound.judge(evidence)
        return found.step_share if found and not host_bound.waits_long(evidence) else None
    busy = hardware.mean_gpu_use(evidence.samples, evidence.logs[0].first_step_at, evidence.logs[0].last_step_at)
    launching = sampled_share(evidence, frames.MODEL, frames.BACKWARD, frames.OPTIMIZER) or 0
    return launching - busy if busy and busy <= BUSY_SHARE and launching >= IN_MODEL_SHARE else None


def judge(evidence: Evidence) -> Finding | None:
    facts = evidence.facts
    if not evidence.logs or not 0 < facts.peak_device_bytes <= MEMORY_SHARE * facts.device_bytes:
        return None
    if not (idle := _idle_share(evidence)):
        return None
    growth = min(MOST_GROWTH, 1 << (facts.device_bytes // facts.peak_device_bytes).bit_length() - 1)
    seen = items.of_rank(evidence.logs[0])
    batch = round(seen.samples / max(1, facts.micro_batches)) if seen else facts.batch_size
    fix = (
        f"Raise the batch size from {batch} towards {batch * growth}"
        if batch
        else f"Make the batch up to {growth} times as large"
    )
    return Finding(
        cause="batch",
        ranks=all_ranks(evidence),
        step_share=min(idle, 1 - 1 / growth),
        confidence="high" if evidence.on_device else "low",
        title="The batch is too small to keep the GPU busy",
        message=f"The GPU waits for launches for {idle:.0%} of a step, and tensors peak at "
        f"{size(facts.peak_device_bytes)} "
        f"of its {size(facts.device_bytes)}. The saving is for the same items.",
        fix=fix
        + (", with fewer steps of accumulation." if facts.micro_batches > 1 else ".")
        + " Or launch less, with torch.compile(mode='reduce-overhead').",
    )
