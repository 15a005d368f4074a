"""In each step the ranks wait for one of them, and that one changes."""

from itertools import pairwise
from statistics import fmean

from .._measure import stragglers
from .._measure.evidence import Evidence
from .._measure.summary import Split
from ._finding import Finding, in_every_step, of_step

URGENCY = 2
WAIT_SHARE, CPU_WAIT_SHARE = 0.15, 0.25
UNEVEN_SHARE = 0.1
QUEUED_SHARE = 0.1  # On cores that are busier than this, equal work takes unequal times.
EXPLAINS = ("exposed_communication", "straggler")


def _unevenness(evidence: Evidence) -> float:
    """How much smaller the mean rank's input is than the largest. Zero where one rank always has the largest."""
    by_rank = [{each.step: each.elements for each in log.log.items} for log in evidence.logs]
    steps = [[sizes[step] for sizes in by_rank] for step in set.intersection(*map(set, by_rank or [{}]))]
    if len(steps) < stragglers.ENOUGH_STEPS:
        return 0.0
    always_largest = any(all(sizes[at] == max(sizes) for sizes in steps) for at in range(len(by_rank)))
    return 0.0 if always_largest else 1 - sum(map(fmean, steps)) / (sum(map(max, steps)) or 1)


def _wait_in_window(evidence: Evidence, steps: list[list[Split]]) -> float:
    """For the latest rank of each step, beyond the transfer itself."""
    waits = [[split.communication for split in splits] for splits in steps]
    whole = sum(splits[0].total for splits in steps) or 1
    share = sum(fmean(each) - min(each) for each in waits) / whole
    if evidence.on_device:
        computes = [[split.compute for split in splits] for splits in steps]
        return min(share, sum(max(each) - fmean(each) for each in computes) / whole)
    changes = sum(before != after for before, after in pairwise(each.index(min(each)) for each in waits))
    is_calm = all(log.log.cpu.queued < QUEUED_SHARE * log.log.cpu.wall for log in evidence.logs)
    return share if is_calm and changes > 1 and share >= CPU_WAIT_SHARE else 0.0


def judge(evidence: Evidence) -> Finding | None:
    ranks, uneven = evidence.usable, _unevenness(evidence)
    steps = stragglers.common_steps(ranks)
    if len(ranks) < 2 or len(steps) < stragglers.ENOUGH_STEPS or evidence.facts.wrapper == "pipeline":
        return None
    inputs_differ = uneven >= UNEVEN_SHARE
    if inputs_differ and not evidence.on_device:  # The whole run's inputs are steadier than a window's times.
        share = uneven * fmean(max(split.share("compute") for split in splits) for splits in steps)
    else:
        share = _wait_in_window(evidence, steps) if inputs_differ or not stragglers.late_ranks(ranks) else 0.0
    if share < WAIT_SHARE:
        return None
    message = f"The ranks wait for the one with most to do, for {of_step(evidence, share)}."
    return in_every_step(
        evidence,
        share,
        waiting=not inputs_differ,
        cause="imbalance",
        title="The ranks' work is uneven, and the late rank changes from step to step",
        message=message + f" The mean rank's input is {uneven:.0%} smaller than the largest." * inputs_differ,
        fix="Balance the batches: give every rank the same number of tokens or elements in a step, by sorting "
        "samples into buckets of like length, or by packing them.",
    )
