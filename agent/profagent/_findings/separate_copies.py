"""Several ranks train, and exchange nothing: each trains a copy of its own."""

from .._measure.evidence import Evidence
from .._measure.stragglers import ENOUGH_STEPS
from .._text import count
from ._finding import Finding, all_ranks

URGENCY = 3
LEAST_STEPS = 10


def judge(evidence: Evidence) -> Finding | None:
    logs = [log for log in evidence.logs if log.facts.trains and log.steps >= LEAST_STEPS]
    if len(logs) < 2 or any(log.facts.wrapper != "none" for log in logs) or len({log.command for log in logs}) > 1:
        return None  # With other arguments, they are the trials of a sweep.
    facts, traced = logs[0].facts, [each for each in evidence.ranks if each.step_count >= ENOUGH_STEPS]
    if facts.backend in ("horovod", "mpi4py") or (
        facts.backend and (not traced or any(each.collectives for each in traced))
    ):
        return None
    # Plain tasks may be an ensemble, each with a seed of its own, and ranks in a group may exchange only now and then.
    is_mistake = facts.variables.get("WORLD_SIZE", "1") != "1" and not facts.backend
    how = "form a process group, but exchange nothing in their steps" if facts.backend else "never form a process group"
    fix = "" if facts.backend else "Call torch.distributed.init_process_group(). "
    return Finding(
        cause="parallelism",
        ranks=all_ranks(evidence),
        step_share=1 - 1 / len(logs) if is_mistake else None,
        confidence="high" if is_mistake else "low",
        title=f"Each of the {count(len(logs), 'rank')} trains a copy of its own",
        message=f"They run the same command, and {how}. Unless each is meant to be a trial of its own, they repeat "
        "each other's work.",
        fix=fix
        + "Wrap the model in DistributedDataParallel, and split the data with a DistributedSampler. Or start one task.",
    )
