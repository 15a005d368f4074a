"""The model is called with one item, or a few, so each call reads all of its weights for next to no work."""

from collections.abc import Iterator
from statistics import median

from ..._breakdown.parts import Part, Use, total
from ..._breakdown.tree import Breakdown
from ..._measure import busy, fixed_costs, loader_cost, profile
from ..._measure.evidence import Evidence
from ..._probe import frames
from ..._records import places
from ..._records.archived import RankLog
from ..._text import count
from .. import batches
from ..advice import Advice
from ..words import of_step

_BY_THE_ITEM = (frames.PREPARING, frames.MODEL)  # Host code that a batch does not share.
MOST_ITEMS = 4
LEAST_SAVED, LEAST_IN_TRAINING = 0.2, 0.3  # In training, the user must also check the learning.
SAVED_SHARE = 0.5  # To be worth turning training on single items into training on batches.
LEAST_CALLS = 30
BATCH = 32
MANY_STEPS, MANY_SECONDS = 500, 5  # A job with neither is too brief to retune.
LEAST_LINE_SHARE = 0.25
SMALL_INPUT = 8192  # Elements. Without shapes, only so small an input shows that a call has little to do.
FEW_TOKENS = 32
LARGEST_INPUT_ON_CPUS = 1e6  # Elements. The activations of a larger batch outgrow the caches, and it is slower.


def _calling_lines(evidence: Evidence) -> set[str]:
    """A transform is a module too, but the code beside it does not grow cheaper with the batch."""
    calls = [each for each in evidence.profile.steps if each.activity == frames.MODEL]
    lines = profile.grouped(calls, str)
    return {str(each[0].place) for each in lines if profile.total(each) >= LEAST_LINE_SHARE * profile.total(calls)}


def _in_calls(job: Breakdown) -> list[Part]:
    """With what a library does around each call at the same line, such as its callbacks or tokenising."""
    parts = job.leaves(Use.WORK, Use.LAUNCHES, Use.OPTIMIZER_WAIT, Use.READS, Use.GAPS, Use.NO_CORE, Use.SYSTEM)
    if job.evidence.facts.trains and not batches.is_called_by_a_library(job.evidence):
        return list(dict.fromkeys(parts))
    calling = _calling_lines(job.evidence)
    host = [each for each in job.leaves(Use.HOST_CODE) if each.detail not in _BY_THE_ITEM]
    around = [each for each in host if each.where and each.where.inside and str(each.where) in calling]
    return list(dict.fromkeys(parts + around))


def _share_at_calls(evidence: Evidence) -> float:
    """On CPUs, native code at another line counts as operators' work, and a larger batch may not speed it up."""
    steps = evidence.profile.steps
    calling = {str(each.place) for each in steps if each.activity == frames.MODEL}
    if evidence.has_device or evidence.facts.trains or not calling:
        return 1.0
    return profile.total(each for each in steps if str(each.place) in calling) / profile.total(steps)


def _trains_on_batches(evidence: Evidence) -> bool:
    """Without a loader, each step may use all of the data already. Beside environments, they set the steps."""
    facts = evidence.facts
    return bool(evidence.logs[0].log.loaders or (facts.inputs_change and not facts.environments))


def _small_on_cpus(job: Breakdown, items: int, needed: float | None) -> Iterator[Advice]:
    evidence, log, parts = job.evidence, job.evidence.logs[0], _in_calls(job)
    if evidence.has_device or not evidence.usable or not parts:
        return
    if log.steps < MANY_STEPS and job.steps.seconds < MANY_SECONDS:
        return
    if log.facts.trains and (log.facts.batch_size not in (None, items) or not _trains_on_batches(evidence)):
        return
    if needed is None:
        needed = busy.in_long_calls(evidence, busy.SHORT_CALL_MS)
    fixed = min(job.share_of(parts), _share_at_calls(evidence)) - needed
    # Enough for the work to outweigh the rest. Beyond that, a batch gains little, and outgrows the caches.
    enough = 2 * batches.rounded_down(int(fixed / max(needed, 0.001)))
    growth = min(batches.most_growth(evidence), max(batches.GROWTH_IN_TRAINING, enough))
    if (saved := fixed * (1 - 1 / growth)) >= (LEAST_IN_TRAINING if log.facts.trains else LEAST_SAVED):
        optimizer = ", and the optimizer," * bool(job.leaves(Use.OPTIMIZER))
        yield Advice(
            rule="small_batch",
            cause="batch",
            parts=parts,
            saves=saved / job.share_of(parts),
            title=f"A batch of {items} is too small to keep the cores busy",
            message=f"Python, starting operators and reading weights{optimizer} take {of_step(job, fixed)}. A larger "
            "batch would share that. The saving is for the same items.",
            fix=batches.enlarging(evidence, items, items * growth),
            where=loader_cost.made_at(evidence),
        )


def _called_many_times(job: Breakdown, needed: float | None) -> Iterator[Advice]:
    """By a library for one backward pass, as by the solver of a differential equation; or by the user's loop."""
    evidence, log, parts = job.evidence, job.evidence.logs[0], _in_calls(job)
    calls = log.facts.micro_batches
    solver = batches.solver_call(evidence)
    by_a_library = bool(solver) or batches.is_called_by_a_library(evidence)
    in_solver = [each for each in job.leaves(Use.HOST_CODE) if solver and str(each.where) == str(solver)]
    parts = list(dict.fromkeys(parts + in_solver))
    if needed is None or calls < batches.MANY_CALLS * max(1, batches.passes_in_a_step(evidence) * by_a_library):
        return
    if job.share_of(parts) - needed < SAVED_SHARE:
        return
    fix = "Where the calls do not depend on each other, join their inputs into one batch, or use torch.vmap."
    if by_a_library:
        fix = (
            "Look for the option that sets how many: a solver's method or tolerances (rtol, atol), or a number of "
            "steps or samples. Check that the results stay as good."
        )
    yield Advice(
        rule="many_calls",
        cause="host",
        parts=parts,
        saves=1 - batches.MANY_CALLS / 2 / calls,
        is_sure=False,
        title=f"{'A library' if by_a_library else 'A loop'} calls the model {calls} times in each step",
        message=f"Each call has little to do. With their Python, they take {of_step(job, job.share_of(parts))}.",
        fix=fix,
        where=solver or profile.hottest(each for each in evidence.profile.steps if each.activity == frames.MODEL),
    )


def _of_a_fixed_model(job: Breakdown, log: RankLog) -> Iterator[Advice]:
    """All that its line does is paid for each item, also the making of the input and the reading of the result."""
    evidence, calls, line = job.evidence, log.facts.single_calls, log.log.single_calls_at[0]
    parts, seconds = job.holding([each for each in evidence.profile.steps if line in each.stack])
    if seconds:
        yield Advice(
            rule="one_at_a_time",
            cause="batch",
            parts=parts,
            saves=seconds / total(parts) * (1 - 1 / calls),
            usually_saves=seconds / total(parts) * (1 - 1 / batches.GROWTH_IN_TRAINING),
            least=LEAST_SAVED,
            comes_first=True,
            title=f"A loop calls a model {calls} times in each step, for one item or a few",
            message=f"That model does not learn. The line takes {of_step(job, seconds / job.steps.seconds)}.",
            fix="Stack the inputs of those calls, with torch.stack or np.stack, and call that model once for all.",
            where=places.of([line]),
            has_a_line=False,
        )


def advise(job: Breakdown) -> Iterator[Advice]:
    evidence, calls = job.evidence, job.evidence.facts.micro_batches
    log = evidence.logs[0] if evidence.logs else None
    if log and log.log.single_calls_at:
        yield from _of_a_fixed_model(job, log)
    if not log or not log.log.items or log.steps * calls < LEAST_CALLS or log.facts.wrapper == "pipeline":
        return
    items, elements, tokens = (
        median(getattr(each, name) for each in log.log.items) / calls for name in ("samples", "elements", "tokens")
    )
    measured = fixed_costs.needed_share(evidence)
    needed = 0.15 if measured is None and elements <= SMALL_INPUT and tokens <= FEW_TOKENS else measured
    if log.facts.trains and not log.log.loaders and (items > MOST_ITEMS or batches.is_called_by_a_library(evidence)):
        if calls >= batches.MANY_CALLS:
            yield from _called_many_times(job, needed)
        elif items > MOST_ITEMS:  # A library's one item may be all of the data.
            yield from _small_on_cpus(job, round(items), measured)
        return
    if items > MOST_ITEMS and (size := batches.size_of(evidence)):
        yield from _small_on_cpus(job, size, measured)
    if not 0 < items <= MOST_ITEMS or needed is None:
        return
    parts = _in_calls(job)
    now = max(1, round(items))
    in_caches = BATCH if evidence.has_device else batches.rounded_down(int(LARGEST_INPUT_ON_CPUS / max(1, elements)))
    batch = min(BATCH, now * min(in_caches, batches.growth_that_fits(evidence) or BATCH))
    share = (min(job.share_of(parts), _share_at_calls(evidence)) - needed) * (1 - now / batch)
    if share < (LEAST_SAVED if log.facts.trains is False else SAVED_SHARE):
        return
    # A batch enlarges the calls that are large already, and on CPUs that makes them slower for each item.
    if not evidence.has_device and total(job.leaves(Use.LARGE_STEPS)) > job.steps.seconds:
        return
    few = "one item" if items <= 1 else f"only {count(round(items), 'item')}"
    yield Advice(
        rule="one_at_a_time",
        setting=batches.SETTING,
        cause="batch",
        parts=parts,
        saves=share / job.share_of(parts),
        title=f"The model is given {few} at a time",
        message="Most of each call goes to reading weights and starting operators, which a batch would share. The "
        "saving is for the same items.",
        fix=batches.enlarging(evidence, now, batch),
        where=batches.set_at(evidence, now),
    )
