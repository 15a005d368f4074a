"""The loader's workers are confined to fewer cores than there are workers, and the job waits for them."""

from .._measure.evidence import Evidence
from .._text import count
from . import loader_starvation
from ._finding import Finding

URGENCY = 2
EXPLAINS = ("loader_starvation", "too_few_cpus")
_BINDING = ("OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY", "KMP_AFFINITY")


def judge(evidence: Evidence) -> Finding | None:
    facts = evidence.facts
    workers, cores = facts.loader_workers or 0, len(facts.worker_cpus)
    starved = loader_starvation.judge(evidence) if 0 < cores <= workers / 2 else None
    if starved is None or starved.step_share is None:
        return None
    if binding := [name for name in _BINDING if name in facts.variables]:
        fix = f"Workers inherit the core that OpenMP binds their parent to: unset {' '.join(binding)}"
    elif cores < len(facts.cpus):
        fix = (
            f"The rank has {len(facts.cpus)} cores. Free the workers: worker_init_fn=lambda _: "
            f"os.sched_setaffinity(0, {set(facts.cpus[:64])})"
        )
    else:
        fix = (
            f"Give --cpus-per-task={workers + 1} to both sbatch and srun, and remove any os.sched_setaffinity "
            "or taskset."
        )
    return Finding(
        cause="input",
        ranks=starved.ranks,
        confidence=starved.confidence,
        # With a core each, they make their batches so many times as fast, until the model is the slower part.
        step_share=min(starved.step_share, 1 - cores / workers),
        title=f"The loader's {workers} workers share {count(cores, 'core')}",
        message=starved.message,
        fix=fix,
    )
