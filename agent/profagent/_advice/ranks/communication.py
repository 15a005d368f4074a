"""Collectives that no compute hides, even on the rank that waits least."""

from collections.abc import Iterator

from ..._breakdown import rank_waits
from ..._breakdown.parts import Use
from ..._breakdown.tree import Breakdown
from ..._measure import profile
from ..._measure.evidence import Evidence
from ..._probe import frames
from ..._text import count, size
from ..advice import Advice
from ..words import of_step

LEAST_REDUCTIONS = 1.5
FABRIC_SPEED_UP = 5
MANY_CALLS = 8
SLOW_GB_PER_S = 5
LARGE_MESSAGE_BYTES = 1e6  # A smaller message is slow on any fabric, since latency dominates.

_FIXES = {
    "": "Communicate less often: raise the batch per rank, or accumulate gradients under no_sync(); or send less, with "
    "DDP's bf16_compress_hook.",
    "FSDP": "Raise the batch per rank; or shard within each node only, with a 2-D device mesh; or send less, with "
    "MixedPrecision(param_dtype=torch.bfloat16).",
    "DeepSpeed": "Raise the micro-batch per rank, set overlap_comm to true, or use a lower ZeRO stage.",
    "none": "Exchange fewer, larger tensors, with async_op=True so that compute goes on meanwhile.",
}
_LIKELY_WRAPPERS = {"allgather": "FSDP", "reducescatter": "FSDP", "alltoall": "none", "sendrecv": "none"}


def _over_sockets(evidence: Evidence) -> tuple[str, str] | None:
    """Why NCCL sends between nodes through TCP although they have a faster network, and the fix."""
    facts = evidence.facts
    if "nccl" not in facts.backend or facts.fabric == "none" or len(set(evidence.hosts.values())) < 2:
        return None
    switches = ("NCCL_IB_DISABLE", "1"), ("NCCL_NET", "socket")
    if forced := [name for name, value in switches if facts.variables.get(name, "").lower() == value]:
        return f"{forced[0]}={facts.variables[forced[0]]} is set.", f"Use the fast network: unset {' '.join(forced)}"
    if facts.fabric != "unused":
        return None
    return (
        "The ranks have opened none of the nodes' InfiniBand or Slingshot devices.",
        "Run once with NCCL_DEBUG=INFO, and look for NET/Socket. Load the site's NCCL network plugin; a container also "
        "needs /dev/infiniband and libibverbs.",
    )


def _with_its_largest_collective(job: Breakdown, advice: Advice) -> None:
    evidence, ranks = job.evidence, job.evidence.usable
    top = ranks[0].collectives[0]
    advice.fix = _FIXES.get(evidence.facts.wrapper or _LIKELY_WRAPPERS.get(top.name, ""), _FIXES[""])
    advice.message += f" Most is {top.name[:160]}"
    calls = top.calls // max(1, ranks[0].step_count)
    if evidence.facts.wrapper == "none" and evidence.facts.trains and top.name == "allreduce" and calls >= MANY_CALLS:
        advice.message += f", called {calls} times in a step"
        advice.fix = (
            "If these calls average gradients, wrap the model in DistributedDataParallel and remove them. It joins "
            "them, and runs them beside the backward pass. Otherwise join the tensors, and reduce them in one call."
        )
        if rank_waits.unevenness(evidence) < rank_waits.UNEVEN_SHARE:  # Each call waits for the last rank anew.
            advice.parts, advice.comes_first = job.leaves(Use.TRANSFER, Use.UNEVEN), True
    if top.bytes and top.gb_per_s:
        advice.message += f": {size(top.bytes)} in {count(top.calls, 'call')}, at {size(top.gb_per_s * 1e9)}/s"
        if evidence.on_device and top.gb_per_s < SLOW_GB_PER_S and top.bytes >= LARGE_MESSAGE_BYTES * top.calls:
            advice.fix = f"That is slow for a GPU fabric: check the transport with NCCL_DEBUG=INFO. {advice.fix}"
    advice.message += "."
    if len(ranks) < ranks[0].world:
        advice.is_sure = False
        advice.message += f" With {len(ranks)} of {ranks[0].world} ranks traced, some of it may be a wait for another."


def advise(job: Breakdown) -> Iterator[Advice]:
    evidence, parts, sockets = job.evidence, job.leaves(Use.TRANSFER), _over_sockets(job.evidence)
    if not parts and not (sockets and not evidence.on_device):
        return
    rank, exposed = evidence.usable[0] if evidence.usable else None, of_step(job, job.share_of(parts))
    advice = Advice(
        rule="exposed_communication",
        cause="communication",
        parts=parts,
        title="Communication is not hidden behind compute",
        message=f"Collectives that no compute hides take {exposed}." if parts else "",
        fix=_FIXES.get(evidence.facts.wrapper, _FIXES[""]),
    )
    if rank and rank.device and not rank.counts.get("collective"):
        advice.rule, advice.title = "gpu_without_nccl", "GPU ranks communicate through the host, not through NCCL"
        advice.message = f"Collectives run on the CPU, and the GPU waits for them for {exposed}."
        advice.fix = 'Call torch.distributed.init_process_group("nccl").'
    elif sockets:
        advice.rule, advice.title = "nccl_over_sockets", "NCCL communicates between nodes over TCP sockets"
        advice.message, advice.fix = f"{sockets[0]} {advice.message}".strip(), sockets[1]
        advice.saves = 1 - 1 / FABRIC_SPEED_UP if parts else None
    elif rank and (reductions := rank.signs.reductions) >= LEAST_REDUCTIONS:
        advice.rule, advice.title = "reduced_micro_batches", "Gradients are reduced for every micro-batch"
        advice.message = f"A step has {reductions:.2g} reductions where one would do, and they take {exposed}."
        advice.fix = (
            "Run every micro-batch but the last under `with model.no_sync():`. It must cover the forward pass too, not "
            "only backward."
        )
        backward = (each for each in evidence.profile.steps if each.activity == frames.BACKWARD)
        advice.saves, advice.where = 1 - 1 / reductions, evidence.mention("no_sync") or profile.hottest(backward)
    elif rank and rank.collectives:
        _with_its_largest_collective(job, advice)
    yield advice
