"""Waits for batches that come in bursts, from each step's own wait. Times are in seconds."""

from itertools import accumulate
from statistics import fmean

from .._probe.steplog import WARM_UP_STEPS
from . import budget
from .evidence import Evidence

RARE_SHARE = 0.1  # Of the steps.
NEARLY_ALL = 0.8
LEAST_BURSTS = 3


def lost_by_all(evidence: Evidence) -> float:
    """Over the run. A step waits for the rank whose batch comes last, so many ranks lose far more than each waits."""
    steps = list(zip(*(each.log.waits[WARM_UP_STEPS:] for each in evidence.logs), strict=False))
    own = fmean(budget.loader_wait(each) * each.steps for each in evidence.logs)
    return own * sum(map(max, steps)) / (sum(map(fmean, steps)) or 1)


def rare_wait(evidence: Evidence) -> float:
    """Where a few steps of each rank hold nearly all of the wait: how long one of those takes. Otherwise 0."""
    waits = sorted((wait for each in evidence.logs for wait in each.log.waits[WARM_UP_STEPS:]), reverse=True)
    most = NEARLY_ALL * sum(waits)
    needed = next((at for at, held in enumerate(accumulate(waits), 1) if held >= most), 0)
    return waits[needed // 4] if LEAST_BURSTS <= needed <= RARE_SHARE * len(waits) else 0.0
