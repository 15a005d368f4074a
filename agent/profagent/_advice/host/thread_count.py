"""On CPUs, torch has fewer threads than its operators could use, or more."""

from collections.abc import Iterator

from ..._breakdown.parts import Use
from ..._breakdown.tree import Breakdown
from ..._measure import busy, pauses
from ..._records.finding import PASTE
from ..._text import count
from ..advice import LARGE_SHARE, SMALL_SHARE, Advice

SURELY_SHARED_MS = 0.25  # So long a call gains from more threads.
SPINNING_CORES = 0.75  # Of the threads, as the CPU time that the process uses.
MOST_THREADS = 16  # Few models scale further.
# A loader's forked worker must still go down to one thread, or OpenMP hangs in it.
KEEP_THREADS = (
    "import multiprocessing, torch; torch.set_num_threads({0}); "
    "torch.set_num_threads = lambda n, f=torch.set_num_threads: multiprocessing.parent_process() and f(n)"
)
_LIMITS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS")


def _free_cores(job: Breakdown) -> int:
    """Those of a rank that neither other ranks nor its loader's workers need."""
    first = job.evidence.logs[0]
    sharing = sum(log.host == first.host and bool({*log.facts.cpus} & {*first.facts.cpus}) for log in job.evidence.logs)
    return min(MOST_THREADS, first.facts.cores // max(1, sharing) - (first.facts.loader_workers or 0))


def _too_few(job: Breakdown) -> Iterator[Advice]:
    evidence, parts = job.evidence, job.leaves(Use.WORK, Use.SYSTEM)
    threads, cores, shared = evidence.facts.threads, _free_cores(job), busy.in_long_calls(evidence, SURELY_SHARED_MS)
    if not 0 < threads < cores or not parts or job.share(Use.NO_CORE) >= SMALL_SHARE:
        return
    fix = f"Call torch.set_num_threads({cores}) at this line."
    if not (where := evidence.mention("threads")):
        fix = f"Call torch.set_num_threads({cores}) at the start. If a library lowers it again, {PASTE}"
        fix += KEEP_THREADS.format(cores)
    limits = [f"{name}={value}" for name, value in evidence.facts.variables.items() if name in _LIMITS]
    because = f" ({' '.join(limits)})" if limits else ""
    yield Advice(
        rule="idle_cores",
        cause="threads",
        parts=parts,
        saves=min(1.0, shared / job.share_of(parts)) * (1 - threads / cores),
        least=LARGE_SHARE,
        title=f"torch computes on {threads} of {cores} cores",
        message=f"It has {count(threads, 'thread')}{because}, and {shared:.0%} of a step is in operators that are "
        "large enough to share among more.",
        fix=fix,
        where=where,
        has_a_line=False,
    )


def _too_many(job: Breakdown) -> Iterator[Advice]:
    """An evaluation may have larger operators than the window saw, and so may steps that are longer than its own."""
    evidence, threads, use = job.evidence, job.evidence.facts.threads, job.evidence.logs[0].log.cpu
    at_stake = busy.in_long_calls(evidence, busy.SHORT_CALL_MS) * job.steps.seconds
    at_stake += max(0.0, job.steps.seconds - evidence.logs[0].steps * evidence.usable[0].split.total / 1000)
    at_stake += sum(each.seconds for each in job.leaves(Use.PAUSE) if each.detail == pauses.EVALUATION)
    is_spinning = threads > 1 and use.user >= SPINNING_CORES * threads * use.wall > 0
    if is_spinning and at_stake * (threads - 1) < SMALL_SHARE * job.training:
        yield Advice(
            rule="spinning_threads",
            cause="threads",
            parts=[],
            saves=None,
            title=f"{threads - 1} of torch's {threads} threads only spin",
            message=f"The job keeps {use.user / use.wall:.1f} cores busy, but at most "
            f"{max(0.01, at_stake / job.training):.0%} of its time is in operators that may be large enough to share.",
            fix="Export OMP_NUM_THREADS=1, or call torch.set_num_threads(1). It is about as fast, on one core.",
            where=evidence.mention("threads"),
        )


def advise(job: Breakdown) -> Iterator[Advice]:
    if job.evidence.usable and job.evidence.logs and not job.evidence.has_device:
        yield from _too_few(job)
        yield from _too_many(job)
