"""The training thread is ready to run, and has no core."""

from collections.abc import Iterator

from ..._breakdown.parts import Part, Use, total
from ..._breakdown.tree import Breakdown
from ..._measure import loader_cost
from ..._probe.schema import CpuUse
from ..._text import count
from .. import knobs
from ..advice import LARGE_SHARE, SMALL_SHARE, Advice
from ..loader_settings import loader_fix

CROWDING = 1.5


def _cores_used(use: CpuUse) -> float:
    return (use.user + use.system) / (use.wall or 1)


def _symptoms(job: Breakdown) -> list[Part]:
    """Without a core at the right moment, equal work takes unequal times."""
    return job.leaves(Use.NO_CORE, Use.SLOW_STEPS, Use.UNEVEN)


def advise(job: Breakdown) -> Iterator[Advice]:
    if not job.leaves(Use.NO_CORE):
        return
    evidence, first = job.evidence, job.evidence.logs[0]
    (sharing, cores), use = loader_cost.sharing_cores(evidence, first), first.log.cpu
    threads, workers = (sum(getattr(log.facts, each) or 0 for log in sharing) for each in ("threads", "loader_workers"))
    waiting = f"The training thread waits for a core for {use.queued / (use.wall or 1):.0%} of the time."
    left_for_others = use.wall * (cores - sum(_cores_used(log.log.cpu) for log in sharing))
    advice = Advice(
        rule="busy_machine",
        cause="machine",
        parts=_symptoms(job) if job.share(Use.NO_CORE) >= LARGE_SHARE else job.leaves(Use.NO_CORE),
        least=LARGE_SHARE,
        comes_first=True,
        title="Other processes take the job's cores",
        message=f"{waiting} No line of the job is at fault.",
        fix=f"Look for other programs on {first.host}, the job's own helpers too. Give the job cores of its own.",
        has_a_line=False,
    )
    if first.facts.threads > 1 and threads >= CROWDING * cores > 0:
        fitting = max(1, cores // len(sharing))
        runs = f"{count(len(sharing), 'rank')} run {threads}" if len(sharing) > 1 else f"torch runs {threads}"
        advice.rule, advice.cause, advice.title = "too_many_threads", "threads", "There are more threads than cores"
        advice.message = f"On {first.host}, {runs} threads on {count(cores, 'core')}. {waiting}"
        advice.fix = (
            f"Call torch.set_num_threads({fitting}), in place of any such call that the script has. If it has none, "
            f"you can export OMP_NUM_THREADS={fitting}."
        )
        if knobs.flag(evidence, knobs.THREADS, first.facts.threads, None):
            advice.fix = knobs.sentence(knobs.turn(evidence, knobs.THREADS, fitting, first.facts.threads))
        advice.where = evidence.mention("threads")
        if not evidence.has_device and use.wall:
            # Threads that wait for a sleeping one do nothing useful. What is left is the user CPU time.
            lost, useful = total(advice.parts), use.user / use.wall * len(sharing) / cores
            advice.parts += job.leaves(Use.WORK, Use.SYSTEM)
            advice.saves = max(lost / total(advice.parts), 1 - useful)
    elif loader_cost.workers_crowd_the_job(evidence):
        if job.share(Use.LOADER) >= SMALL_SHARE:  # What mends the wait for the loader frees the cores too.
            return
        advice.rule, advice.cause = "too_few_cpus", "input"
        advice.title = "The loader's workers take the training thread's core"
        advice.message = (
            f"On {first.host}, {count(workers, 'worker')} and {count(threads, 'thread')} share "
            f"{count(cores, 'core')}. {waiting}"
        )
        advice.fix = "Make each sample cheaper to load, give the job more cores, or use fewer workers."
        best, advice.where = loader_fix(job, job.steps.leaves(Use.LOADER)), loader_cost.made_at(evidence)
        if best.workers is not None and best.workers < (first.facts.loader_workers or 0):
            advice.fix = best.fix
    elif cores and left_for_others < use.queued / 2 < use.user + use.system - use.running:
        advice.rule, advice.cause = "too_many_threads", "threads"
        advice.title = "The job's own threads take each other's cores"
        advice.message = f"{waiting} Another library's threads, such as NumPy's, run beside torch's."
        advice.fix = "Give that library one thread: export OPENBLAS_NUM_THREADS=1, or its own setting."
        if not evidence.has_device and (work := job.leaves(Use.WORK)):  # An operator waits for each of its threads.
            lost = total(advice.parts) + min(
                total(work) / 2, total(job.leaves(Use.NO_CORE)) * (first.facts.threads - 1)
            )
            advice.parts += work
            advice.saves = lost / total(advice.parts)
    yield advice
