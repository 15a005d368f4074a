"""One edit may end several costs: a line that takes tensors to the CPU has a wait, copies and host code."""

from .._breakdown.code import MODEL_ACTIVITIES
from .._breakdown.tree import Breakdown
from .._probe import frames
from .._records.places import Place
from .advice import LARGE_SHARE, Advice
from .words import of_step

_RULES = ("blocking_reads", "exposed_copies", "pageable_copies", "host_code", "tiny_operators")


def _line(advice: Advice) -> Place | None:
    return advice.where or advice.largest_part.where if advice.rule in _RULES and advice.saves else None


def _may_run_the_model(job: Breakdown, line: Place) -> bool:
    """As a library's fit() does. Its costs then have nothing in common."""
    stacks = (each.stack for each in job.evidence.profile.steps if each.activity in MODEL_ACTIVITIES)
    return not job.evidence.profile.steps or any(
        frame[:2] == (line.path, line.line) for stack in stacks for frame in stack
    )


def _without_rewritten(job: Breakdown, advice: list[Advice]) -> list[Advice]:
    """A line that costs far more than its loop's overhead needs a fix of its own."""
    loops = [each for each in advice if each.rewrites and each.seconds >= LARGE_SHARE * job.training]
    return [
        each
        for each in advice
        if each.rewrites or not any(str(_line(each)) in e.rewrites and each.seconds < 2 * e.seconds for e in loops)
    ]


def joined(job: Breakdown, advice: list[Advice]) -> list[Advice]:
    """Where the costliest advice at a line keeps its tensors on the device, it takes over the rest."""
    advice = _without_rewritten(job, advice)
    by_line: dict[str, list[Advice]] = {}
    saving = None  # Saving the model waits for the device and copies from it, at no line of their own.
    for each in sorted(advice, key=lambda each: -each.seconds):
        saving = saving or (_line(each) if each.cause == frames.CHECKPOINT else None)
        is_unplaced = each.rule in ("blocking_reads", "exposed_copies") and not _line(each)
        by_line.setdefault(str(saving if is_unplaced else _line(each)), []).append(each)
    for first, *others in by_line.values():
        if others and first.keeps_on_the_device and (line := _line(first)) and not _may_run_the_model(job, line):
            for each in others:
                first.absorb(each)
            share = of_step(job, first.seconds / job.steps.seconds)
            first.message += f" With its copies, waits and host code, the line takes {share}."
            first.where, first.has_a_line = line, False
            advice = [each for each in advice if each not in others]
    return advice
