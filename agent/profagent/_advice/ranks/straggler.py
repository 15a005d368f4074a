"""A few ranks are late in every step, and the others wait for them."""

from collections import Counter
from collections.abc import Iterator
from statistics import median

from ..._breakdown.parts import Use
from ..._breakdown.tree import Breakdown
from ..._measure import items
from ..._measure.evidence import Evidence
from .. import habits
from ..advice import Advice
from ..loader_settings import loader_fix
from ..words import of_step, who

LARGER_INPUT = 1.15

_SLOWED_BY = {"input": "its data loader", "compute": "compute", "host": "host code", "copies": "device copies"}
_FIXES = {
    "host": "Look for work that only this rank does, such as logging, and for too few or shared CPU cores.",
    "copies": "Check that this rank's process is bound to the CPU socket nearest its device, and uses pinned memory.",
}


def _for_compute(evidence: Evidence, ranks: list[int]) -> str:
    """A node is blamed only where most of its ranks are late, and another node's are not."""
    sizes = {
        log.rank: seen.tokens + seen.padding or seen.samples for log in evidence.logs if (seen := items.of_rank(log))
    }
    usual = median([size for rank, size in sizes.items() if rank not in ranks] or [0])
    if usual and sizes.get(ranks[0], 0) >= LARGER_INPUT * usual:
        return f"Give each rank the same work: this one's batches are {sizes[ranks[0]] / usual:.1f} times as large."
    on_host = Counter(evidence.hosts.values())
    late = Counter(evidence.hosts[rank] for rank in ranks)
    hosts = sorted(host for host, number in late.items() if host and number > on_host[host] / 2)
    fix = "Give each rank the same work (batch size, sequence length, layers). If it is the same already, "
    if hosts and len(hosts) < len(on_host):
        return fix + f"the node is slow or shared: resubmit with --exclude={','.join(hosts[:8])} and tell your admin."
    return fix + f"look for another process on this rank's {'device' if evidence.on_device else 'cores'}."


def advise(job: Breakdown) -> Iterator[Advice]:
    evidence = job.evidence
    parts = job.leaves(Use.LATE_RANK)  # The same ranks may also make some steps far longer.
    for part in parts[:1]:
        cause, late = part.detail, who(evidence, part.ranks)
        if cause == "input":
            fix = "Find why this rank's share of the data is slower to read. "
            fix += loader_fix(job, parts, part.ranks[0]).fix
        elif found := habits.behind(evidence, part.samples):
            fix = f"It spends that time {found[0].doing}. {found[0].fix}"
        else:
            fix = _FIXES.get(cause) or _for_compute(evidence, part.ranks)
        yield Advice(
            rule="straggler",
            cause=cause,
            parts=parts,
            title=f"The job waits for {late}, slowed by {_SLOWED_BY[cause]}",
            message=f"The other ranks wait for {of_step(job, job.share_of([part]))}, which {late} spends on "
            f"{_SLOWED_BY[cause]}.",
            fix=fix,
        )
