"""Finds the ranks that the others wait for. It compares durations, never hosts' clocks."""

from collections import defaultdict
from statistics import median
from typing import NamedTuple

from msgspec.structs import replace

from .._records.summary import Split, Summary

ENOUGH_STEPS = 3
LATE_SHARE = 0.2
_CAUSES = {"loader": "input", "compute": "compute", "host": "host", "copies": "copies"}


class LateRanks(NamedTuple):
    ranks: list[int]
    cause: str
    step_ms: float
    own_wait_ms: float  # In collectives, per step.
    others_wait_ms: float


def common_steps(summaries: list[Summary]) -> list[list[Split]]:
    """For each step that all ranks recorded, their splits."""
    by_number: dict[int, list[Split]] = defaultdict(list)
    for summary in summaries:
        for step in summary.steps:
            by_number[step.number].append(step.split)
    return [splits for splits in by_number.values() if len(splits) == len(summaries)]


def transfer_share(summaries: list[Summary]) -> float:
    """Only the least wait in collectives of each step is transfer; the rest is ranks waiting for each other."""
    steps = common_steps(summaries) or [[each.split for each in summaries]]
    least = [min(splits, key=lambda split: split.share("communication")) for splits in steps]
    return sum(each.communication for each in least) / (sum(each.total for each in least) or 1)


def _with_waits_from_work(splits: list[Split]) -> list[Split]:
    """In a window's only step, a rank also waits for the others' profilers to start. Its own work is free of that."""
    transfer, own = min(each.communication for each in splits), [each.total - each.communication for each in splits]
    return [replace(each, communication=transfer + max(own) - work) for each, work in zip(splits, own, strict=True)]


def late_ranks(summaries: list[Summary]) -> LateRanks | None:
    """Collectives make every rank's step equally long. A late rank is one that waits least in them, step after step."""
    steps, enough = common_steps(summaries), ENOUGH_STEPS
    if all(each.micro_batches for each in summaries):
        steps, enough = list(map(_with_waits_from_work, steps)), 1
    if len(summaries) < 2 or len(steps) < enough:
        return None
    step_ms = median(split.total for splits in steps for split in splits)
    usual_waits = [sorted(split.communication for split in splits)[len(splits) * 3 // 4] for splits in steps]
    late = []
    for at in range(len(summaries)):
        lateness = [usual - splits[at].communication for usual, splits in zip(usual_waits, steps, strict=True)]
        if sum(by > LATE_SHARE * step_ms for by in lateness) >= max(enough, 0.8 * len(steps)):
            late.append(at)
    others = sorted(set(range(len(summaries))) - set(late))
    if not late or not others:
        return None

    def middle(group: list[int], part: str) -> float:
        return float(median(median(getattr(splits[at], part) for splits in steps) for at in group))

    # Beside a rank that is very late, one that is a little slow holds nobody up.
    least = min(middle([at], "communication") for at in late)
    usual = middle(others, "communication")
    late = [at for at in late if middle([at], "communication") - least <= 0.4 * (usual - least)]
    part = max(_CAUSES, key=lambda part: middle(late, part) - middle(others, part))
    return LateRanks([summaries[at].rank for at in late], _CAUSES[part], step_ms, least, usual)
