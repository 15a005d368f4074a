"""How far a batch may grow, and how the user would make it larger."""

from dataclasses import replace
from itertools import dropwhile, islice, pairwise
from statistics import fmean, mode

from .._measure import budget, items, loader_cost, memory_fit, memory_use, profile
from .._measure.evidence import Evidence
from .._probe import frames
from .._records import places
from .._records.archived import LibraryOption
from .._records.places import Place
from .._records.summary import ItemLoop
from . import knobs, options
from .words import library_line, library_that_makes

SETTING, LOOP = "batch size", "loop"
GROWTH_IN_TRAINING = 4  # More would change how the model learns.
GROWTH = 32
LEAST_PER_EPOCH = 4
MANY_CALLS = 8  # Of the model, in one step.
PAIRS_SHARE = 0.25  # Of a step's bytes. Work on all pairs of a batch's items grows faster than the batch.
UNEVEN_LENGTHS = 1.3  # The longest input over the mean.
USUAL_PADDING = 0.1  # What is left of it where batches are grouped by length.


def size_of(evidence: Evidence) -> int | None:
    """The commonest, since the last of an epoch is smaller. One that always changes counts a graph's edges, say."""
    calls = max(1, evidence.facts.micro_batches)
    seen = [each.batch or round(each.samples / calls) for each in reversed(items.latest(evidence.logs[0]))]
    if len(seen) > 2 and seen.count(mode(seen)) < len(seen) / 2:
        return evidence.facts.batch_size
    return mode(seen) if seen else evidence.facts.batch_size


def row_sizes(evidence: Evidence) -> set[float]:
    """With their padding."""
    return {each.elements / each.samples for each in evidence.logs[0].log.items if each.samples}


def passes_in_a_step(evidence: Evidence) -> int:
    """Backward passes. A model may be called many times for one."""
    log = evidence.logs[0]
    return round(sum(each.passes for each in log.log.buckets) / max(1, budget.clean_steps(log)))


def growth_that_fits(evidence: Evidence) -> int | None:
    """A power of two. None where the device's memory is not known."""
    facts, use = evidence.facts, memory_use.of(evidence)
    need = use and memory_fit.need(use)
    if use and need and (fits := need.batch_that_fits(use)) is not None:
        return rounded_down(fits // need.batch)
    return rounded_down(facts.device_bytes // facts.peak_device_bytes) if facts.peak_device_bytes else None


def rounded_down(times: int) -> int:
    return 1 << max(1, times).bit_length() - 1


def loop_over_items(evidence: Evidence) -> ItemLoop | None:
    """One that makes most of a step's calls. They grow with the batch."""
    work = evidence.work_of(evidence.usable[0]) if evidence.usable and evidence.logs else None
    loops = work.item_loops if work else []
    return next((each for each in loops if each.rows == size_of(evidence) and each.forward >= 0.5), None)


def most_growth(evidence: Evidence) -> int:
    """A power of two. In training it leaves each epoch a few steps."""
    if loop_over_items(evidence):
        return 1
    if evidence.facts.trains is False:
        return GROWTH
    work = evidence.work_of(evidence.usable[0]) if evidence.usable and not evidence.has_device else None
    if work and work.squares[0] == size_of(evidence) and work.squares[1] >= PAIRS_SHARE:
        return 1
    per_epoch = [each.batches // each.epochs for each in evidence.logs[0].log.loaders if each.epochs]
    room = max(per_epoch) // LEAST_PER_EPOCH if per_epoch else GROWTH_IN_TRAINING
    return min(GROWTH_IN_TRAINING, rounded_down(room))


def _is_a_module_s_call(frame: frames.Frame) -> bool:
    return not frames.is_users(frame[0]) and frame[2].endswith(("__call__", "_wrapped_call_impl"))


def is_called_by_a_library(evidence: Evidence, activity: str = frames.MODEL) -> bool:
    calls = [each for each in evidence.profile.steps if each.activity == activity]
    callers = ((each, frames.outside_libraries_work(each.stack)) for each in calls)
    # A library's layer may have a __call__ of its own.
    by_a_library = (each for each, outer in callers if library_line(list(dropwhile(_is_a_module_s_call, outer))))
    return profile.total(by_a_library) > profile.total(calls) / 2


def solver_call(evidence: Evidence) -> Place | None:
    """The line at which a library calls back the function that runs the model, unless it runs the whole loop."""
    calls, found = [each for each in evidence.profile.steps if each.activity == frames.MODEL], []
    for each in calls:
        outer = frames.outside_libraries_work(each.stack)
        callers = (at for before, at in pairwise(frames.users_frames(outer)) if library_line(outer[before + 1 : at]))
        found += [replace(each, place=places.at(outer, at)) for at in islice(callers, 1)]
    driven = {each.place.inside for each in found if each.place}
    steps = (each for each in evidence.profile.steps if each.activity == frames.BACKWARD)
    holds_the_loop = any(places.at(e.stack, at).inside in driven for e in steps for at in frames.users_frames(e.stack))
    return profile.hottest(found) if profile.total(found) > profile.total(calls) / 2 and not holds_the_loop else None


def _calls_generate(evidence: Evidence) -> bool:
    call = profile.hottest(each for each in evidence.profile.steps if each.activity == frames.MODEL)
    return bool(call and call.inside.startswith("transformers.") and call.inside.endswith(".generate"))


def _library_s_option(evidence: Evidence, now: int) -> list[LibraryOption]:
    """A loader that the user makes overrules it, and so does giving the library one item at a time."""
    loader = loader_cost.for_steps(evidence)
    if loader and not library_that_makes(loader):
        return []
    calls = (each for each in evidence.profile.steps if each.activity == frames.MODEL)
    in_loop = (replace(each, stack=frames.outside_libraries_work(each.stack)) for each in calls)
    found = options.on(evidence, "batch", loader.made_at) if loader else []
    return (found or options.around(evidence, "batch", in_loop)) if now > 1 or evidence.facts.trains else []


def _the_edit(evidence: Evidence, now: int, batch: int, sizes_differ: bool) -> str:
    facts, made_at = evidence.facts, loader_cost.made_at(evidence)
    if knobs.flag(evidence, knobs.BATCH, now, made_at) or knobs.is_under_the_trainer(evidence):
        return knobs.sentence(knobs.turn(evidence, knobs.BATCH, batch, now, made_at))
    if knobs.is_an_installed_program(evidence):
        return f"Ask for a batch size of {batch} with the program's own option (see its --help)."
    if _calls_generate(evidence):
        inputs = f"{batch // now} times as many" if now > 1 else batch  # The model gets a row for each beam.
        return (
            f"Give generate() {inputs} inputs at once. If they are texts, sort them by length and pass padding=True; "
            "a model without an encoder also needs padding_side='left'."
        )
    if found := _library_s_option(evidence, now):
        return options.setting(found, batch)
    has_a_library_s_loader = facts.batch_size and any(map(library_that_makes, evidence.logs[0].log.loaders[:1]))
    has_a_library_s_loop = not facts.batch_size and is_called_by_a_library(evidence, frames.BACKWARD)
    if has_a_library_s_loader or (has_a_library_s_loop and facts.trains):
        return f"A library makes the batches. Give it batch_size={batch}, or whatever it calls that option."
    if facts.batch_size == now:
        padding = " The items differ in size, so it needs a collate_fn that pads them." * (sizes_differ and now == 1)
        return f"Set batch_size={batch} in the DataLoader.{padding}"
    if is_called_by_a_library(evidence) and not facts.trains:
        return f"A library calls the model. Give it all inputs in one call, and batch_size={batch} if it has that."
    if now > 1 and facts.trains is False and not facts.batch_size:  # Its rows may be the beams of one input.
        return f"Give the model {batch // now} times as many inputs in each call, to go from {now} to {batch} rows."
    if now > 1:
        return f"Raise the batch size from {now} to {batch}."
    if sizes_differ:
        return f"Pad {batch} inputs into a batch, as with pad_sequence, and give the model their lengths or a mask."
    return f"Stack {batch} inputs into a batch, with torch.stack, or more."


def set_at(evidence: Evidence, now: int) -> Place | None:
    """The line that makes the loader, if the batch is that loader's. Otherwise, on a device, the model's call."""
    is_its_own = evidence.facts.batch_size == now or knobs.is_under_the_trainer(evidence)
    called_at = places.of(evidence.logs[0].log.model_called_at) if evidence.has_device else None
    return (loader_cost.made_at(evidence) if is_its_own else None) or called_at


def grouping(evidence: Evidence) -> str:
    if evidence.facts.trains is False:
        return "Sort the inputs by length, so that a batch holds rows of like length."
    if knobs.is_under_the_trainer(evidence):
        return (
            "Put rows of like length in one batch, with the Trainer's train_sampling_strategy='group_by_length'. Older "
            "versions have group_by_length=True."
        )
    return "Put rows of like length in one batch: sort them, cut them into batches, and shuffle those."


def _accumulating(evidence: Evidence, now: int, fewer: int) -> str:
    if knobs.flag(evidence, knobs.ACCUMULATION, now, None) or knobs.is_under_the_trainer(evidence):
        return f"Also {knobs.turn(evidence, knobs.ACCUMULATION, fewer, now)}."
    return f"Also go from accumulating {now} batches in a step to {fewer}."


def enlarging(evidence: Evidence, now: int, batch: int) -> str:
    facts = evidence.facts
    lengths = [(each.tokens or each.elements) / each.samples for each in evidence.logs[0].log.items if each.samples]
    fix = _the_edit(evidence, now, batch, len(row_sizes(evidence)) > 1)
    if facts.trains is not False:
        if (seen := items.of_rank(evidence.logs[0])) and seen.padding_share > 2 * USUAL_PADDING:
            fix += f" {seen.padding_share:.0%} of a batch is padding, and a larger one has more. {grouping(evidence)}"
        if not (evidence.logs[0].log.loaders or facts.batch_size):
            fix += f" If the number of steps is fixed, divide it by {batch // now}."
            fix += " Skip this if a step uses all of your data already." * (not facts.inputs_change)
        log = evidence.logs[0]
        loaded = (
            round(loader.batches / log.steps) if (loader := loader_cost.for_steps(evidence)) else facts.micro_batches
        )
        batches = max(1, min(facts.micro_batches, passes_in_a_step(evidence), loaded))
        if batches > 1:
            fix += f" {_accumulating(evidence, batches, max(1, batches * now // batch))}"
        keeps_a_step_s_items = batches * now % batch == 0
        return fix if keeps_a_step_s_items else f"{fix} Check that the model still learns as well."
    if now == 1 and not is_called_by_a_library(evidence):
        fix += " The code that uses the model's result must then take a whole batch."
    is_uneven = lengths and max(lengths) > UNEVEN_LENGTHS * fmean(lengths)
    if is_uneven and not knobs.is_an_installed_program(evidence) and not _calls_generate(evidence):
        return f"First sort the inputs by length, or padding will cost more than batches save. {fix}"
    return fix
