"""Training stops now and then, or takes turns with a phase that feeds it."""

from collections.abc import Iterator

from ..._breakdown.parts import Part, Use, total
from ..._breakdown.tree import Breakdown
from ..._measure import loader_cost, pauses, profile
from ..._measure.profile import Sample
from ..._probe import frames
from ..._probe.schema import Loader
from ..._records import places
from ..._records.places import Place
from ..._text import count, duration
from .. import habits, knobs, options
from ..advice import LARGE_SHARE, SMALL_SHARE, Advice
from ..words import hottest_in_library, library_that_makes, who

_TITLES_AND_FIXES = {
    frames.CHECKPOINT: (
        "Checkpoints hold up training",
        "Save less often, or in the background: torch.distributed.checkpoint.async_save, or write to a local disk and "
        "copy from there.",
    ),
    pauses.EVALUATION: ("Evaluation holds up training", "Evaluate less often, or on a sample."),
    frames.LOGGING: ("Logging holds up training", "Log less often, and draw images and histograms in another process."),
    frames.WAITING: ("Training stops and waits", "Fetch what this line waits for ahead of time, in another thread."),
    "": (
        "Training stops now and then",
        "Do that work less often, or make it cheaper, as with whole arrays in place of a loop.",
    ),
    pauses.SLOW_STEPS: (
        "Some steps take far longer than the others",
        "They run the same code as the others. Look at their data, and at what else uses the node or its network.",
    ),
}
_UNDER_THE_TRAINER = (
    "Evaluate less often, or on a sample. With compute_metrics, give the Trainer a preprocess_logits_for_metrics that "
    "keeps only what the metric needs, such as the argmax."
)
_UNDER_LIGHTNING = (
    "Evaluate less often, with a larger val_check_interval or check_val_every_n_epoch in Lightning's Trainer; or on a "
    "sample, with limit_val_batches."
)
SMALLER = 4
_EVALUATION_BATCH = "per_device_eval_batch_size"
_FEEDING_FIXES = {
    pauses.ROLLOUTS: "Step several environments at once, as with gymnasium.make_vec or n_envs, so that the model "
    "sees a batch.",
    pauses.ALTERNATING: "Make that line cheaper: if a loop takes a tensor's elements one by one, call .tolist() before "
    "it. If the next round does not need the latest weights, prepare it in another process.",
}


def _second_loader(job: Breakdown) -> Loader | None:
    """The one that gives the most batches beside the one for training."""
    main = loader_cost.for_steps(job.evidence)
    others = [each for each in job.evidence.logs[0].log.loaders if each is not main] if main else []
    return max(others, key=lambda each: each.batches, default=None)


def _small_batches(job: Breakdown) -> tuple[str, Place | None] | None:
    main, loader = loader_cost.for_steps(job.evidence), _second_loader(job)
    if not main or not loader or not 0 < SMALLER * loader.batch_size <= main.batch_size:
        return None
    given = f"Its loader gives {count(loader.batch_size, 'item')} at a time, and training's gives {main.batch_size}."
    if knobs.is_under_the_trainer(job.evidence):
        return (
            f"{given} {knobs.sentence(knobs.for_the_trainer(job.evidence, _EVALUATION_BATCH, main.batch_size))}",
            None,
        )
    if found := options.on(job.evidence, "evaluation batch", loader.made_at):
        return f"{given} {options.setting(found, main.batch_size)}", places.of(loader.made_at)
    if library_that_makes(loader):
        return f"{given} Raise the library's option for the evaluation's batch, or evaluate less often.", None
    return f"{given} Set batch_size={main.batch_size} there too, or evaluate less often.", places.of(loader.made_at)


def _share_in(samples: list[Sample], function: tuple[str, str]) -> float:
    return profile.total(each for each in samples if function in each.functions) / (profile.total(samples) or 1)


def _after_the_last_step(job: Breakdown, pause: Part) -> list[Part]:
    """The same work once more: at the same line, or in a function of the user's that only such pauses enter."""
    activity = frames.MODEL if pause.detail == pauses.EVALUATION else pause.detail
    entered = {function for each in pause.samples for function in each.functions if frames.is_users(function[0])}
    own = [each for each in entered if _share_in(pause.samples, each) > 0.5]
    own = [each for each in own if _share_in(job.evidence.profile.steps, each) < pauses.ORDINARY_SHARE]
    return [
        each
        for each in job.leaves(Use.TAIL)
        if (each.detail, str(each.where)) == (activity, str(pause.where))
        or (pause.detail == pauses.EVALUATION and any(_share_in(each.samples, function) > 0.5 for function in own))
    ]


def _pauses(job: Breakdown, cause: str, parts: list[Part]) -> Advice:
    title, fix = _TITLES_AND_FIXES.get(cause, _TITLES_AND_FIXES[""])
    longest = max(parts, key=lambda each: each.seconds)
    at = f", at {longest.where}" if longest.where else ""
    last, where = _after_the_last_step(job, longest), None
    if cause == pauses.EVALUATION:
        loading = job.top(Use.PAUSES).leaves(Use.LOADER, Use.WORKER_STARTS)
        if total(loading) < total(parts):
            parts = parts + loading
        else:  # The loader is what to mend.
            last = [each for each in last if each.detail != frames.LOADER]
        if knobs.is_under_the_trainer(job.evidence):
            fix = _UNDER_THE_TRAINER
        elif knobs.is_under_lightning(job.evidence):
            fix = _UNDER_LIGHTNING
        else:
            if not _second_loader(job):  # Its batches are unknown.
                fix += " If it takes few items at a time, use larger batches, under no_grad()."
            fix += " Let all ranks share it." * (len(longest.ranks) < len(job.evidence.logs))
            fix += options.naming(options.around(job.evidence, "evaluation", longest.samples), "for how often")
        fix, where = _small_batches(job) or (fix, None)
    elif found := habits.behind(job.evidence, longest.samples, recur=longest.count > 2):
        fix = found[0].fix
        if found[0] is habits.REPEATING:
            where = profile.place_of(habits.lines_of(job.evidence, *found)[0])
    elif cause == frames.LOGGING:
        fix += options.naming(options.around(job.evidence, "logging", longest.samples), "for how often")
    return Advice(
        rule="pauses",
        where=where or job.evidence.mention(cause),
        cause="unknown" if cause in ("", pauses.SLOW_STEPS) else cause,
        parts=parts + last if longest.where else parts,
        comes_first=True,
        least=SMALL_SHARE if longest.is_sure else LARGE_SHARE,
        has_a_line=cause != pauses.SLOW_STEPS,
        title=title,
        message=f"{count(longest.count, 'pause')} took {duration(total(parts))} in all, in "
        f"{who(job.evidence, longest.ranks)}{at if cause != pauses.SLOW_STEPS else ''}."
        + f" It ran for another {duration(total(last))} after the last step." * bool(last and longest.where)
        + (hottest_in_library(longest.samples) if not cause else ""),
        fix=fix,
    )


def _feeding(job: Breakdown, part: Part) -> Advice:
    lines = profile.by_line(part.samples)
    hottest = f"; {profile.total(lines[0]) / profile.total(part.samples):.0%} of that is this line" if lines else ""
    return Advice(
        rule="alternating_phases",
        cause=part.detail,
        parts=[part],
        title=f"Training takes turns with {part.name}, which is {part.seconds / job.whole:.0%} of the job",
        message=f"{count(part.count, 'round')} of {part.name} took {duration(part.seconds)}{hottest}.",
        fix=habit[0].fix if (habit := habits.behind(job.evidence, part.samples)) else _FEEDING_FIXES[part.detail],
        where=profile.place_of(lines[0]) if lines else None,
    )


def advise(job: Breakdown) -> Iterator[Advice]:
    parts = job.leaves(Use.PAUSE, Use.SLOW_STEPS)
    for cause in dict.fromkeys(each.detail for each in parts):
        yield _pauses(job, cause, [each for each in parts if each.detail == cause])
    for part in job.leaves(Use.FEEDING):
        yield _feeding(job, part)
