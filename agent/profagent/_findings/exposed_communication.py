"""Collectives that no compute hides."""

from .._measure import stragglers
from .._measure.evidence import Evidence
from .._text import count, size
from . import gpu_without_nccl
from ._finding import Finding, all_ranks, confidence, in_whole_run, of_step

COMMUNICATION_SHARE = 0.2
SLOW_GB_PER_S = 5
LARGE_MESSAGE_BYTES = 1e6  # A smaller message is slow on any fabric, since latency dominates.
_FIXES = {
    "": "Communicate less often: raise the batch per rank, or accumulate gradients under no_sync(); or send less, with "
    "DDP's bf16_compress_hook.",
    "FSDP": "Raise the batch per rank; or shard within each node only, with a 2-D device mesh; or send less, with "
    "MixedPrecision(param_dtype=torch.bfloat16).",
    "DeepSpeed": "Raise the micro-batch per rank, set overlap_comm to true, or use a lower ZeRO stage.",
    "pipeline": "Use more micro-batches, and place neighbouring stages on one node.",
    "none": "Exchange fewer, larger tensors, with async_op=True so that compute goes on meanwhile.",
}
_LIKELY_WRAPPERS = {"allgather": "FSDP", "reducescatter": "FSDP", "alltoall": "none", "sendrecv": "none"}


def judge(evidence: Evidence) -> Finding | None:
    ranks = evidence.usable
    if evidence.has_blanks or not any(each.split.compute for each in ranks) or gpu_without_nccl.judge(evidence):
        return None
    share = stragglers.transfer_share(ranks)
    if share < COMMUNICATION_SHARE or not ranks[0].collectives:
        return None
    top = ranks[0].collectives[0]
    message = f"Collectives that no compute hides take {of_step(evidence, share)}. Most is {top.name[:160]}"
    if top.bytes and top.gb_per_s:
        message += f": {size(top.bytes)} in {count(top.calls, 'call')}, at {size(top.gb_per_s * 1e9)}/s"
    finding = Finding(
        cause="communication",
        ranks=all_ranks(evidence),
        step_share=in_whole_run(evidence, share, waiting=True),
        confidence=confidence(evidence),
        title="Communication is not hidden behind compute",
        message=message + ".",
        fix=_FIXES.get(evidence.facts.wrapper or _LIKELY_WRAPPERS.get(top.name, ""), _FIXES[""]),
    )
    if (
        evidence.on_device
        and top.gb_per_s
        and top.gb_per_s < SLOW_GB_PER_S
        and (top.bytes or 0) >= LARGE_MESSAGE_BYTES * top.calls
    ):
        finding.fix = "That is slow for a GPU fabric: check the transport with NCCL_DEBUG=INFO. " + finding.fix
    if len(ranks) < ranks[0].world:
        finding.confidence = "low"
        finding.message += f" With {len(ranks)} of {ranks[0].world} ranks traced, some of it may be a wait for another."
    return finding
