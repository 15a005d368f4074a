"""The loader's workers fill all of the job's cores, and the job still waits for data."""

from .._measure import hardware
from .._measure.evidence import Evidence
from .._text import count
from . import loader_starvation
from ._finding import Finding

URGENCY = 1
BUSY_SHARE = 0.9


def judge(evidence: Evidence) -> Finding | None:
    starved, workers = loader_starvation.judge(evidence), evidence.facts.loader_workers
    full = [
        each
        for each in evidence.samples
        if len(each.points) >= hardware.LEAST_SAMPLES
        and sum(point.cores >= BUSY_SHARE * each.cpus > 0 for point in each.points) > len(each.points) / 2
    ]
    if not starved or not workers or not full:
        return None
    return Finding(
        cause="input",
        ranks=[rank for rank, host in sorted(evidence.hosts.items()) if host in {each.node for each in full}],
        title="The loader's workers have too few CPU cores",
        message=f"The job keeps all {count(full[0].cpus, 'core')} on {full[0].node} busy while it waits for data, "
        "so more workers alone will not help.",
        fix=f"Ask for --cpus-per-task={max(workers + 1, 2 * len(evidence.facts.cpus))}.",
    )
