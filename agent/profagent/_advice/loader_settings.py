"""The fix for a slow data loader, fitted to what its batches cost and to the cores that the rank has."""

from dataclasses import replace
from math import ceil
from typing import NamedTuple

from .._breakdown.parts import Part, Use, total
from .._breakdown.tree import Breakdown
from .._measure import loader_bursts, loader_cost, pauses, profile
from .._measure.evidence import Evidence
from .._measure.loader_cost import LoaderCost
from .._measure.profile import Sample
from .._probe.schema import Loader
from .._records import places
from .._records.finding import PASTE
from .._records.places import Place
from .._text import count, duration, size
from . import cheaper_batches, habits, knobs, options
from .words import BEGIN_ONCE, library_that_makes

ENOUGH_SAVING = 0.4  # Of the wait. Where workers save less, it takes cheaper batches.
NEARLY_ALL = 0.8
_CONVERT = (
    "Convert the data once, before training, and slice batches from the tensors; or make each sample cheaper to load."
)
_KEEP_RANDOM = (
    "Its transforms are random, so only what comes before them can be done once, such as decoding and shrinking. With "
    "a GPU, run the others there."
)
_KEEP_SAMPLES = "If each epoch makes the same samples, it saves more to make them once and keep them in memory."
_CHEAPER_SAMPLES = "For the rest, convert the data once, before training, or make each sample cheaper to load."
_DIVIDE_A_STREAM = (
    "The dataset is iterable, so first make sure that it divides its items by torch.utils.data.get_worker_info(), or "
    "each worker would give all of them. "
)
QUICK_ROW_SECONDS = 50e-6  # A row that takes no longer is only looked up, and not decoded or transformed.
LEAST_ROWS = 8
LEAST_IN_LISTS, LEAST_ROW_BYTES = 0.1, 1024  # Single numbers are no faster as arrays.
JOINED_EPOCHS = 10
USUAL_PREFETCH, MOST_PREFETCH = 2, 32  # Each tensor that waits holds a file descriptor.
MOST_AHEAD_BYTES = 1e9  # Of a rank. They lie in shared memory.
LEAST_EXCESS = 8  # Bytes that are read for each one in a batch. Text and wide formats explain a few.


class LoaderFix(NamedTuple):
    fix: str
    why: str = ""
    workers: int | None = None  # The number that it asks for.
    saves: float = 1.0  # Of the wait.
    where: Place | None = None  # None where the line to edit is the one at which the time passes.
    lacks_cores: bool = False


def _unless_random(evidence: Evidence, doing_once: str) -> str:
    return _KEEP_RANDOM if cheaper_batches.is_random(evidence.profile.making_batches) else doing_once


def _setting_workers(evidence: Evidence, loader: Loader, workers: int) -> str:
    place = places.of(loader.made_at)
    steps = [knobs.turn(evidence, knobs.WORKERS, workers, loader.workers, place)]
    if workers and not loader.persistent and loader.epochs != 1:
        steps.append(knobs.turn(evidence, knobs.PERSISTENT, True, False))
    if workers and evidence.facts.accelerator and not loader.pinned:
        steps.append(knobs.turn(evidence, knobs.PINNED, True, False))
    fix = _DIVIDE_A_STREAM * (loader.is_stream and not loader.workers) + knobs.sentence(*steps)
    if "DataLoader" in fix and (maker := library_that_makes(loader)):
        if found := options.on(evidence, "workers", loader.made_at):
            return _DIVIDE_A_STREAM * (loader.is_stream and not loader.workers) + options.setting(found, workers)
        staying = ", persistent_workers=True" if knobs.PERSISTENT.argument in fix else ""
        return fix + knobs.past_a_library(
            maker, knobs.LOADER_CLASS, f"num_workers={workers}{staying}" if workers else ""
        )
    return fix


def _stacks_rows(making: list[Sample]) -> bool:
    """Whether torch's own function joins the rows. Another may pad them, or do anything else."""
    return any(each.stack and each.stack[-1][2] == "default_collate" for each in making)


def _both(setting: str, also: str) -> str:
    return f"{also} {setting}" if PASTE in setting else f"{setting} {also}"  # A line to paste comes last.


def _in_whole_batches(evidence: Evidence, cost: LoaderCost) -> LoaderFix | None:
    loader, place = cost.loader, places.of(cost.loader.made_at)
    rows = loader.batch_size or evidence.facts.batch_size or 0
    if loader.is_stream or rows < LEAST_ROWS or cost.making > rows * QUICK_ROW_SECONDS:
        return None
    if not _stacks_rows(evidence.profile.making_batches):
        return None
    why = f"It looks up {rows} rows one by one, in {duration(cost.making / rows)} each, and then stacks them."
    fix = (
        "If the dataset indexes arrays or tensors, let it give a whole batch at once: DataLoader(data, "
        f"batch_size=None, sampler=BatchSampler(RandomSampler(data), {rows}, False)), or with a SequentialSampler."
    )
    if maker := library_that_makes(loader):
        why += f" A library makes the loader, at {maker}."
        fix = (
            "If the dataset indexes arrays or tensors, give its class a method __getitems__(self, rows) that returns "
            "the whole batch, such as (self.x[rows], self.y[rows]), and give the loader collate_fn=tuple."
        )
    if loader.workers and not cost.best_workers():
        return LoaderFix(_both(_setting_workers(evidence, loader, 0), fix), why, 0, where=place)
    return LoaderFix(fix, why, where=place)


def _without_a_habit(evidence: Evidence, waits: list[Part]) -> LoaderFix | None:
    making = [each for part in waits for each in part.samples]
    if not (found := habits.behind(evidence, making)):
        return None
    habit, samples = found
    share = profile.total(samples) / profile.total(making)
    why = f"It spends {share:.0%} of that {habit.doing}."
    return LoaderFix(habit.fix, why, saves=share, where=profile.place_of(habits.lines_of(evidence, habit, samples)[0]))


def _as_arrays(evidence: Evidence, loader: Loader) -> LoaderFix | None:
    """Turning the lists back into tensors takes up to five times as long again."""
    share = cheaper_batches.share_in_lists(evidence.profile.making_batches)
    if share < LEAST_IN_LISTS or loader.size < LEAST_ROW_BYTES * loader.batch_size:
        return None
    fix = (
        "Have the dataset give arrays: dataset = dataset.with_format('numpy'). Code that joins two such lists with + "
        "then needs np.concatenate."
    )
    why = f"It spends {share:.0%} of that turning arrays into lists of Python numbers, which must be turned back."
    return LoaderFix(fix, why, saves=min(1.0, 6 * share))


def _beginning_once(evidence: Evidence, cost: LoaderCost) -> LoaderFix | None:
    """Each beginning shuffles the whole dataset. Workers' starts have advice of their own."""
    loader = cost.loader
    if loader.workers or cost.making > cost.wait / 2 or not loader_cost.is_begun_in_each_step(evidence, loader):
        return None
    return LoaderFix(BEGIN_ONCE, f"Making it takes only {duration(cost.making)}.", saves=1 - cost.making / cost.wait)


def _reading_less(evidence: Evidence, loader: Loader) -> LoaderFix | None:
    """Where most of the time goes to reading far more than a batch holds. More workers would only read faster."""
    making = evidence.profile.making_batches
    reading = cheaper_batches.samples_of_reading(making)
    if profile.total(reading) <= profile.total(making) / 2 or not 0 < LEAST_EXCESS * loader.size <= loader.read:
        return None
    fix = (
        "Read only the part that is used, as with np.load(mmap_mode='r'), torch.load(mmap=True) or smaller chunks; or "
        "open or load each file only once, and keep it."
    )
    why = f"It reads {size(loader.read)} for a batch of {size(loader.size)}."
    return LoaderFix(fix, why, where=profile.hottest(reading))


def _reading_ahead(evidence: Evidence, cost: LoaderCost) -> LoaderFix | None:
    """Where today's workers keep up with ordinary batches. Batches come in order, so a slow one holds up the rest."""
    loader = cost.loader
    if not loader.workers or loader.paused or not (wait := loader_bursts.rare_wait(evidence, loader)):
        return None
    if cost.saving(loader.workers) < ENOUGH_SAVING:
        return None
    pace = cost.with_workers(loader.workers)
    now, place = evidence.facts.prefetch_factor or USUAL_PREFETCH, places.of(loader.made_at)
    room = int(MOST_AHEAD_BYTES / max(1, loader.size) / loader.workers)
    wanted = min(now + ceil(2 * wait / pace / loader.workers), room, MOST_PREFETCH)
    fix = "To remove the cause, find the items that are slow to load, or copy the data to a local disk first."
    why = f"Most batches are ready in time, but now and then one is {duration(wait)} late."
    if wanted <= now:
        return LoaderFix(fix, why)
    ahead = knobs.sentence(knobs.turn(evidence, knobs.PREFETCH, wanted, now, place))
    if "DataLoader" in ahead and (maker := library_that_makes(loader)):
        deeper = f"prefetch_factor={wanted} if k.get('num_workers') else None"
        return LoaderFix(f"{fix} {ahead}{knobs.past_a_library(maker, knobs.LOADER_CLASS, deeper)}", why, where=place)
    return LoaderFix(f"{ahead} {fix}", why, where=place)


def _in_longer_epochs(cost: LoaderCost) -> LoaderFix | None:
    loader = cost.loader
    if not loader.workers or loader.paused or loader.is_stream or loader.finished < JOINED_EPOCHS:
        return None
    saves = replace(cost, loader=replace(loader, epochs=loader.epochs // JOINED_EPOCHS)).saving(loader.workers)
    if saves - cost.saving(loader.workers) < ENOUGH_SAVING:
        return None
    fix = (
        f"Join {JOINED_EPOCHS} epochs into one: give ConcatDataset([data] * {JOINED_EPOCHS}) to the DataLoader and "
        f"to any sampler. Divide the number of epochs by {JOINED_EPOCHS}, also in schedules."
    )
    why = (
        f"An epoch has only {count(round(loader.batches / loader.epochs), 'step')}. Workers begin its first batch, "
        f"which takes {duration(cost.making)}, only when it is asked for."
    )
    return LoaderFix(fix, why, saves=saves, where=places.of(loader.made_at))


def _against_workers(loader: Loader, making: list[Sample]) -> str:
    if loader.workers:
        return ""
    if loader.on_device:
        return "Its batches are on the GPU already, which rules out workers."
    if cheaper_batches.uses_another_loader(making):
        return "The dataset reads from a loader of its own. Only that one may have workers, if cores are free."
    return ""


def _by_its_cost(evidence: Evidence, cost: LoaderCost) -> LoaderFix:
    loader, workers = cost.loader, cost.best_workers()
    asleep = loader.sleeping > cost.making / 2
    why = f"A batch takes {duration(cost.making)} to make, mostly {'waiting' if asleep else 'computing'}"
    why += f", and the loader has {count(loader.workers, 'worker') if loader.workers else 'no workers'}."
    making = evidence.profile.making_batches
    cheaper = None if asleep else cheaper_batches.of(evidence, loader, making)
    making_less = cheaper.fix if cheaper else _unless_random(evidence, _CONVERT)
    by_less = cost.saving_from_less(cheaper.share) if cheaper else 1.0
    hottest = "" if cheaper else cheaper_batches.hottest_function(making)
    if obstacle := _against_workers(loader, making):
        return LoaderFix(making_less, f"{why}{hottest} {obstacle}", saves=by_less)
    frees_no_core = asleep and 0 < workers < loader.workers
    if workers != loader.workers and not frees_no_core and (saves := cost.saving(workers)) >= ENOUGH_SAVING:
        fix = _setting_workers(evidence, loader, workers)
        if (cheaper or (workers and not asleep)) and saves < NEARLY_ALL:
            why += f"{hottest} These cores cannot hide all of the wait."
            doing_once = _KEEP_SAMPLES if loader.epochs > 1 else _CHEAPER_SAMPLES
            also = cheaper.fix if cheaper else _unless_random(evidence, doing_once)
            fix = _both(fix, also)
            if cheaper:
                saves = cost.lighter(cheaper.share).saving(workers)
        return LoaderFix(fix, why, workers, saves, places.of(loader.made_at))
    if longer := _in_longer_epochs(cost):
        return longer
    if cost.making < 4 * cost.taking and not loader.workers:
        return LoaderFix(
            _unless_random(evidence, _CONVERT),
            f"{why}{hottest} Workers would not help, since handing a batch over costs as much.",
        )
    if asleep:
        return LoaderFix("Copy the data to a local disk first, or read it in larger pieces.", why)
    wanted = min(loader_cost.MOST_WORKERS, round(cost.making / cost.rest) + 1) if cost.rest > 0 else 0
    more = f" Or ask for --cpus-per-task={ceil(wanted + cost.cores - cost.free_cores)}, with {wanted} workers."
    can_ask = evidence.is_under_slurm and wanted > cost.free_cores
    return LoaderFix(
        making_less + more * can_ask,
        f"{why}{hottest} More workers will not help, since no core is free for them.",
        saves=1.0 if can_ask else by_less,
        lacks_cores=True,
    )


def _by_its_settings(evidence: Evidence, loader: Loader | None, rank: int | None) -> LoaderFix:
    facts = evidence.facts if rank is None else evidence.facts_of(rank)
    if not loader and facts.loader_workers is not None:
        loader = Loader([], facts.loader_workers, bool(facts.pin_memory), bool(facts.persistent_workers))
    if not loader:
        pin = "" if facts.pin_memory else "set pin_memory=True, "
        return LoaderFix(f"Raise num_workers in the DataLoader, {pin}and keep the data on fast local storage.")
    cores, wanted = len(facts.cpus), max(4, 2 * loader.workers)
    why = f"It has num_workers={loader.workers}" + (f", and the rank has {count(cores, 'core')}." if cores else ".")
    if cores and loader.workers >= cores - 1 and (loader.workers or cores == 1):
        more = f" Or ask for --cpus-per-task={wanted + 1}, with {wanted} workers."
        return LoaderFix(_unless_random(evidence, _CONVERT) + more * evidence.is_under_slurm, why)
    workers = min(wanted, max(cores - 1, 2)) if cores else wanted
    return LoaderFix(_setting_workers(evidence, loader, workers), why, workers, where=places.of(loader.made_at))


def _fix(
    evidence: Evidence, cost: LoaderCost | None, loader: Loader | None, waits: list[Part], rank: int | None
) -> LoaderFix:
    if found := _without_a_habit(evidence, waits):
        return found
    if not cost:
        return _by_its_settings(evidence, loader, rank)
    return (
        _beginning_once(evidence, cost)
        or _as_arrays(evidence, cost.loader)
        or _reading_less(evidence, cost.loader)
        or _in_whole_batches(evidence, cost)
        or _reading_ahead(evidence, cost)
        or _by_its_cost(evidence, cost)
    )


def lost_to_workers(job: Breakdown) -> float:
    """Of the training thread's waits for a core. New workers take one too, while they start."""
    starting = total(job.leaves(Use.WORKER_STARTS, Use.AFTER_WORKER_STARTS))
    return min(total(job.leaves(Use.NO_CORE)), loader_cost.workers_cpu_seconds(job.evidence) + starting)


def loader_fix(job: Breakdown, waits: list[Part], rank: int | None = None) -> LoaderFix:
    evidence = job.evidence
    # Without workers, the training thread has its core back too.
    waited = total(waits) + lost_to_workers(job) * bool(evidence.facts.loader_workers)
    in_slow_steps = total(each for each in job.top(Use.PAUSES).leaves() if each in waits)
    cost = loader_cost.of_steps(evidence, waited, job.steps.seconds + in_slow_steps - waited, rank)
    return _fix(evidence, cost, loader_cost.slowest(evidence, rank), waits, rank)


def fix_in_pauses(job: Breakdown, waits: list[Part], rank: int) -> LoaderFix:
    """Its workers can only make a batch while the evaluation computes on the one before."""
    evidence, computing = (
        job.evidence,
        total(each for each in job.leaves(Use.PAUSE) if each.detail == pauses.EVALUATION),
    )
    cost = loader_cost.of_pauses(evidence, total(waits), computing, rank)
    return _fix(evidence, cost, loader_cost.in_pauses(evidence, rank), waits, rank)
