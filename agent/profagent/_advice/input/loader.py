"""All ranks wait for a DataLoader: in their steps, or in pauses, as for validation."""

from collections.abc import Iterator

from ..._breakdown.parts import Part, Use, total
from ..._breakdown.tree import Breakdown
from ..._measure import hardware, loader_bursts, loader_cost, profile
from ..._measure.evidence import Evidence
from ..._probe import frames
from ..._probe.schema import Loader
from ..._records import places
from ..._records.finding import PASTE
from ..._records.places import Place
from ..._text import count, duration
from ..advice import SMALL_SHARE, Advice
from ..cheaper_batches import is_random
from ..loader_settings import MOST_AHEAD_BYTES, fix_in_pauses, loader_fix, lost_to_workers
from ..words import UNSEEN_DEVICE, library_that_makes, of_step, while_idle, who

BUSY_SHARE = 0.9
_NEEDLESS_WORKERS = "The loader's workers cost more than they save"
_BINDING = ("OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY", "KMP_AFFINITY")


def _freeing_workers(evidence: Evidence) -> str:
    """Empty where they may use all of the cores that there are."""
    facts = evidence.facts
    if binding := [name for name in _BINDING if name in facts.variables]:
        return f"Workers inherit the core that OpenMP binds their parent to: unset {' '.join(binding)}"
    if len(facts.worker_cpus) < len(facts.cpus):
        return (
            f"The rank has {len(facts.cpus)} cores. Free the workers: worker_init_fn=lambda _: "
            f"os.sched_setaffinity(0, {set(facts.cpus[:64])})"
        )
    return (
        f"Give --cpus-per-task={(facts.loader_workers or 0) + 1} to both sbatch and srun, and remove any "
        "os.sched_setaffinity or taskset."
    ) * evidence.is_under_slurm


def _is_a_node_full(evidence: Evidence) -> bool:
    """The job keeps all of its cores there busy most of the time."""
    return any(
        sum(point.cores >= BUSY_SHARE * node.cpus > 0 for point in node.points) > len(node.points) / 2
        for node in evidence.samples
        if len(node.points) >= hardware.LEAST_SAMPLES
    )


def _line_to_edit(evidence: Evidence, waits: Part, loader: Loader | None) -> Place | None:
    """Nobody edits a library's dataset, so the line that makes its loader stands for it."""
    where = waits.where or profile.hottest(evidence.profile.making_batches)
    return places.of(loader.made_at) if loader and where and frames.in_library(where.path) else where


def _in_steps(job: Breakdown, paused: Advice | None) -> Advice | None:
    evidence, facts, share = job.evidence, job.evidence.facts, job.share(Use.LOADER)
    if not (parts := job.steps.leaves(Use.LOADER)):
        return None
    parts += (by_others := job.leaves(Use.OTHERS_BATCHES))
    workers, cores, best = facts.loader_workers or 0, len(facts.worker_cpus), loader_fix(job, parts)
    waiting = f"{while_idle(job)} for {of_step(job, share)} while the DataLoader makes a batch."
    if not parts[0].is_sure:
        waiting = f"The host waits for the next batch for {of_step(job, share)}.{UNSEEN_DEVICE}"
    if total(by_others) >= SMALL_SHARE * job.training:
        waiting += f" Ranks wait {duration(total(by_others))} more in all for one whose batch is later."
    if (loader := loader_cost.slowest(evidence)) and (waits := loader_bursts.first_and_later_epochs(evidence, loader)):
        waiting += f" In the first epoch a step waits {duration(waits[0])}, and later only {duration(waits[1])}."
    advice = Advice(
        rule="loader_starvation",
        cause="input",
        parts=parts,
        saves=best.saves,
        title="The job waits for its data loader",
        message=f"{waiting} {best.why}".strip(),
        fix=best.fix,
        where=best.where or _line_to_edit(evidence, parts[0], loader),
    )
    in_pauses = paused.seconds if paused and paused.fix == best.fix else 0.0
    starts = (job if in_pauses else job.steps).leaves(Use.WORKER_STARTS, Use.AFTER_WORKER_STARTS)
    waited = total(parts) + lost_to_workers(job)
    # Where starting them is most of the cost, keeping them is the smaller change.
    if best.workers == 0 and waited + in_pauses >= total(starts):
        advice.rule, advice.title = "too_many_workers", _NEEDLESS_WORKERS
        advice.parts, advice.comes_first = parts + starts + job.steps.leaves(Use.NO_CORE), True
        advice.saves = (waited * best.saves + total(starts)) / total(advice.parts)
        if total(starts) >= SMALL_SHARE * job.training:
            advice.message += f" Starting and ending them takes another {duration(total(starts))}."
    elif 0 < cores <= workers / 2 and (freeing := _freeing_workers(evidence)):
        advice.rule, advice.fix, advice.message = "workers_share_cores", freeing, waiting
        advice.title = f"The loader's {workers} workers share {count(cores, 'core')}"
        # With a core each, they make their batches so many times as fast, until the model is the slower part.
        advice.saves = (1 - cores / workers) / share
    elif workers and (best.lacks_cores or (best.workers is None and _is_a_node_full(evidence))):
        advice.rule, advice.title = "too_few_cpus", "The loader's workers have too few CPU cores"
    crowded = [each for each in job.steps.leaves(Use.NO_CORE) if each not in advice.parts]
    if crowded and share >= SMALL_SHARE and loader_cost.workers_crowd_the_job(evidence):
        advice.parts = advice.parts + crowded
        advice.message += (
            f" Its workers also take the training thread's core, for {of_step(job, job.share_of(crowded))}."
        )
    return advice


def _in_pauses(job: Breakdown) -> Advice | None:
    if not (parts := job.top(Use.PAUSES).leaves(Use.LOADER)):
        return None
    longest = max(parts, key=lambda each: each.seconds)
    best = fix_in_pauses(job, parts, longest.ranks[0])
    last = [
        each for each in job.leaves(Use.TAIL) if (each.detail, str(each.where)) == (frames.LOADER, str(longest.where))
    ]
    return Advice(
        rule="too_many_workers" if best.workers == 0 else "loader_starvation",
        cause="input",
        parts=parts + last,
        saves=best.saves,
        comes_first=bool(last),
        title=_NEEDLESS_WORKERS if best.workers == 0 else "Training stops to wait for a data loader",
        message=f"Ordinary steps do not read it. {count(longest.count, 'pause')} waited {duration(total(parts))} for "
        f"it in all, in {who(job.evidence, longest.ranks)}. {best.why}".strip(),
        fix=best.fix,
        where=best.where or _line_to_edit(job.evidence, longest, loader_cost.in_pauses(job.evidence, longest.ranks[0])),
    )


def _keeping_batches(job: Breakdown) -> str:
    loader = loader_cost.in_pauses(job.evidence)
    if not loader or loader.epochs < 2 or library_that_makes(loader) or is_random(job.evidence.profile.making_batches):
        return ""
    fits = 0 < loader.size * loader.batches / loader.epochs <= MOST_AHEAD_BYTES
    return " Validation's batches can be kept, with list(loader), unless they are random." * fits


def advise(job: Breakdown) -> Iterator[Advice]:
    """Two loaders with one fix make one finding."""
    paused = _in_pauses(job)
    found = sorted(filter(None, (_in_steps(job, paused), paused)), key=lambda each: -each.seconds)
    if len(found) == 2 and found[0].fix == found[1].fix:
        first, second = found[0], found.pop()
        at = f", at {second.where}" * (second.where not in (None, first.where))
        first.message += f" The same fix helps {'a second' if second is paused else 'the training'} loader{at}."
        first.absorb(second)
        first.fix += _keeping_batches(job) * (PASTE not in first.fix)
        first.comes_first |= second.comes_first
    elif paused and PASTE not in paused.fix:
        paused.fix += " If it is for validation, you can also validate less often." + _keeping_batches(job)
    yield from found
