"""torch runs more threads than there are cores, so they wait for each other."""

from .._measure.evidence import Evidence
from .._text import count
from ._finding import Finding, all_ranks, in_model_share, typical

URGENCY = 2
CROWDING = 1.5
LOST_SHARE = 0.2
LEAST_STEPS = 5
EXPLAINS = ("imbalance", "straggler", "exposed_communication", "host_bound", "pauses:unknown", "slow_kernel")


def judge(evidence: Evidence) -> Finding | None:
    if not evidence.logs or (first := evidence.logs[0]).facts.threads < 2 or first.log.cpu.steps < LEAST_STEPS:
        return None
    own = set(first.facts.cpus)
    sharing = [log for log in evidence.logs if log.host == first.host and own & set(log.facts.cpus)]
    cores = len({cpu for log in sharing for cpu in log.facts.cpus})
    threads, use = sum(log.facts.threads for log in sharing), first.log.cpu
    if not cores or threads < CROWDING * cores or not use.wall:
        return None
    share = use.queued / use.wall
    if evidence.facts.accelerator:
        share = min(share, typical(evidence.usable, lambda each: each.split.share("host")) if evidence.usable else 1)
    else:  # Threads that wait for a sleeping one do nothing useful, so what is left is the CPU time outside the kernel.
        useful = use.user / use.wall * len(sharing) / cores
        share = max(share, (1 - useful) * in_model_share(evidence))
    if share < LOST_SHARE:
        return None
    fitting = max(1, cores // len(sharing))
    others = (
        f"{count(len(sharing), 'rank')} run {threads} threads in all"
        if len(sharing) > 1
        else f"torch runs {threads} threads"
    )
    return Finding(
        cause="threads",
        ranks=all_ranks(evidence),
        step_share=min(share, 0.95),
        title="There are more threads than cores",
        message=f"On {first.host}, {others} on {count(cores, 'core')}. The training thread waits for a core for "
        f"{use.queued / use.wall:.0%} of the time.",
        fix=f"Call torch.set_num_threads({fitting}), or export OMP_NUM_THREADS={fitting}; or ask for more "
        "--cpus-per-task.",
        where=evidence.mention("threads"),
    )
