"""On CPUs, the kernel maps and zeroes each large tensor anew."""

from collections.abc import Iterator

from ..._breakdown import lines
from ..._breakdown.parts import Part, Use, total
from ..._breakdown.tree import Breakdown
from ..._measure import profile
from ..._probe import frames, sampler
from ..._probe.schema import CpuUse
from ..._text import duration
from ..advice import LARGE_SHARE, SMALL_SHARE, Advice
from ..words import of_step

LEAST_SECONDS, RECURRING = 1.0, 4
KEEP_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": "4000000000"}


def _restarts_workers(job: Breakdown) -> bool:
    """After each fork, the job must copy the pages that it has kept, which costs more than fresh ones."""
    return any(
        each.workers and not each.persistent and each.epochs > (2 if each.objects > 1 else 1)
        for log in job.evidence.logs[:1]
        for each in log.log.loaders
    )


def _advice(job: Breakdown, parts: list[Part], saves: float | None, when: str, measured: str) -> Advice:
    first = (
        "First give the loaders persistent_workers=True, or this can be slower. Then have"
        if _restarts_workers(job)
        else "Have"
    )
    return Advice(
        rule="page_faults",
        setting="allocator",
        cause="allocator",
        parts=parts,
        saves=saves,
        is_sure=False,
        comes_first=True,
        title=f"The operating system maps the memory of large tensors {when}",
        message=f"{measured} By default, the C library gives large blocks back as soon as they are freed. How often "
        "depends on where they happen to lie, so another run may lose far less.",
        fix=f"{first} it keep them: export {' '.join(map('='.join, KEEP_MEMORY.items()))}. The job then holds its "
        "peak of memory. Preloading tcmalloc or jemalloc works too.",
        has_a_line=False,
    )


def _outside_steps(job: Breakdown) -> Iterator[Advice]:
    """A recording of a program without steps stands for all that it does after its imports."""
    evidence = job.evidence
    parts = [each for each in job.leaves(Use.CODE) if each.detail != frames.IMPORT]
    samples = [sample for each in parts for sample in lines.timed(each)]
    if not evidence.logs and evidence.ranks:
        parts = job.steps.leaves()
        samples = evidence.profile.steady
    remapping = [each for each in samples if each.is_remapping]
    if (seconds := profile.total(remapping)) >= LEAST_SECONDS:
        share = seconds / profile.total(samples)
        if share * total(parts) >= SMALL_SHARE * job.whole:
            at = f", most of it at {place}" if (place := profile.hottest(remapping)) else ""
            yield _advice(job, parts, share, "again and again", f"That takes {duration(seconds)}{at}.")


def _share_of_faults(use: CpuUse) -> float:
    """Over so few steps, the kernel's account of its own time is too coarse."""
    return min(1.0, use.faults * sampler.MOST_FAULT_SECONDS / (use.wall or 1))


def _ended_by_a_window(job: Breakdown) -> Iterator[Advice]:
    """What a window leaves at the top of the heap can keep the C library from giving back what lies below."""
    log = job.evidence.logs[0].log
    early, later = _share_of_faults(log.early_cpu), _share_of_faults(log.cpu)
    came_back = log.cpu.faults >= RECURRING * log.early_cpu.faults  # Otherwise the heap was only settling.
    if came_back and early >= max(2 * LARGE_SHARE, 2 * later) and not job.evidence.has_device:
        measured = f"That took up to {early:.0%} of the first steps. Later it came and went; profiling can hide it."
        yield _advice(job, job.steps.leaves(), None, "anew in each step", measured)


def advise(job: Breakdown) -> Iterator[Advice]:
    if job.evidence.logs and (hidden := list(_ended_by_a_window(job))):
        yield from hidden
    elif parts := job.leaves(Use.SYSTEM):
        use = job.evidence.logs[0].log.cpu
        # The kernel also works for threads that wake each other, and for files. Older probes counted no faults.
        mapping = max(0.0, use.faults) * sampler.MOST_FAULT_SECONDS
        saves = min(1.0, mapping / use.system) if use.faults and use.system else 1.0
        yield _advice(job, parts, saves, "anew in each step", f"System time is {of_step(job, job.share_of(parts))}.")
    yield from _outside_steps(job)
