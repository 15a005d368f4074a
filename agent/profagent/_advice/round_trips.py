"""A line that takes tensors to the CPU costs a wait, copies and host code. One edit ends them all."""

from dataclasses import replace

from .._breakdown.code import MODEL_ACTIVITIES
from .._breakdown.parts import total
from .._breakdown.tree import Breakdown
from .._records.places import Place
from .advice import Advice
from .words import of_step

_RULES = ("blocking_reads", "exposed_copies", "pageable_copies", "host_code")


def _line(advice: Advice) -> Place | None:
    return advice.where or advice.largest_part.where if advice.rule in _RULES and advice.saves else None


def _runs_the_model(job: Breakdown, line: Place) -> bool:
    """As a library's fit() does. Its costs then have nothing in common."""
    stacks = (each.stack for each in job.evidence.profile.steps if each.activity in MODEL_ACTIVITIES)
    return any(frame[:2] == (line.path, line.line) for stack in stacks for frame in stack)


def _as_one(job: Breakdown, first: Advice, same: list[Advice]) -> Advice:
    parts = list(dict.fromkeys(part for each in same for part in each.parts))
    seconds = min(total(parts), sum(each.seconds for each in same))
    all_of_it = f" With its copies, waits and host code, the line takes {of_step(job, seconds / job.steps.seconds)}."
    return replace(
        first,
        parts=parts,
        saves=seconds / total(parts),
        where=_line(first),
        message=first.message + all_of_it,
        has_a_line=False,
    )


def joined(job: Breakdown, advice: list[Advice]) -> list[Advice]:
    """Where the costliest advice at a line keeps its tensors on the device, it takes over the rest."""
    by_line: dict[str, list[Advice]] = {}
    for each in sorted(advice, key=lambda each: -each.seconds):
        by_line.setdefault(str(_line(each)), []).append(each)
    for same in by_line.values():
        line = _line(same[0])
        if line and len(same) > 1 and same[0].keeps_on_the_device and not _runs_the_model(job, line):
            advice = [each for each in advice if each not in same] + [_as_one(job, same[0], same)]
    return advice
