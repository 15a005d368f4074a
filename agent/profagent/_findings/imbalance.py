"""In each step the ranks wait for one of them, and that one changes."""

from statistics import fmean

from .._measure import stragglers
from .._measure.evidence import Evidence
from ._finding import Finding, in_every_step, of_step

URGENCY = 2
WAIT_SHARE = 0.15
UNEVEN_SHARE = 0.1
EXPLAINS = ("exposed_communication", "straggler")


def _unevenness(evidence: Evidence) -> float | None:
    """How much smaller the mean rank's input is than the largest. Zero where one rank always has the largest."""
    by_rank = [{each.step: each.elements for each in log.log.items} for log in evidence.logs]
    steps = [[sizes[step] for sizes in by_rank] for step in set.intersection(*map(set, by_rank or [{}]))]
    if len(steps) < stragglers.ENOUGH_STEPS or len(by_rank) < 2:
        return None
    always_largest = any(all(sizes[at] == max(sizes) for sizes in steps) for at in range(len(by_rank)))
    return 0.0 if always_largest else 1 - sum(map(fmean, steps)) / (sum(map(max, steps)) or 1)


def judge(evidence: Evidence) -> Finding | None:
    ranks, uneven = evidence.usable, _unevenness(evidence)
    steps = stragglers.common_steps(ranks)
    if len(ranks) < 2 or len(steps) < stragglers.ENOUGH_STEPS or evidence.facts.wrapper == "pipeline":
        return None
    inputs_differ = (uneven or 0) >= UNEVEN_SHARE
    # On a shared CPU, equal work takes unequal times. A device's kernels do not vary like that.
    if not inputs_differ and (stragglers.late_ranks(ranks) or not evidence.on_device):
        return None
    whole = sum(splits[0].total for splits in steps) or 1

    def spread(part: str) -> float:
        values = [[getattr(split, part) for split in splits] for splits in steps]
        return sum(max(each) - fmean(each) if part == "compute" else fmean(each) - min(each) for each in values) / whole

    share = min(spread("communication"), spread("compute"))
    if inputs_differ and not evidence.on_device:  # The whole run's inputs are steadier than a window's times.
        share = (uneven or 0) * fmean(max(split.share("compute") for split in splits) for splits in steps)
    if share < WAIT_SHARE:
        return None
    message = f"The ranks wait for the one with most to compute, for {of_step(evidence, share)}."
    return in_every_step(
        evidence,
        share,
        cause="imbalance",
        title="The ranks' work is uneven, and the late rank changes from step to step",
        message=message
        + (f" The mean rank's input is {uneven:.0%} smaller than the largest." if inputs_differ else ""),
        fix="Balance the batches: give every rank the same number of tokens or elements in a step, by sorting "
        "samples into buckets of like length, or by packing them.",
    )
