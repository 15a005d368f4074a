"""Waits for batches that come in bursts, from each step's own wait. Times are in seconds."""

from itertools import accumulate, pairwise
from statistics import fmean, median

from .._probe.schema import Loader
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


def rare_wait(evidence: Evidence, loader: Loader) -> float:
    """Where a few steps, far apart, hold nearly all of the wait: how long one of those takes. Otherwise 0."""
    waits = sorted((wait for each in evidence.logs for wait in each.log.waits[WARM_UP_STEPS:]), reverse=True)
    most = NEARLY_ALL * sum(waits)
    needed = next((at for at, held in enumerate(accumulate(waits), 1) if held >= most), 0)
    if not LEAST_BURSTS <= needed <= RARE_SHARE * len(waits):
        return 0.0
    wait = waits[needed // 4]
    late = [[step for step, own in enumerate(each.log.waits) if own > wait / 4] for each in evidence.logs]
    gaps = [later - earlier for own in late for earlier, later in pairwise(own)]
    # Workers that cannot keep up are late once in each of their rounds. An epoch begins with a wait, too.
    is_in_rounds = bool(gaps) and median(gaps) <= 2 * loader.workers
    return 0.0 if is_in_rounds or 1 < loader.epochs > fmean(map(len, late)) / 2 else wait


def first_and_later_epochs(evidence: Evidence, loader: Loader) -> tuple[float, float] | None:
    """A step's wait in each, where later epochs wait far less, as when they find the files in the system's cache."""
    log = evidence.logs[0]
    first = [each for each in log.log.buckets if each.first * loader.finished <= log.steps]
    if not first or not (later := log.log.buckets[len(first) :]):
        return None
    cold, warm = (max(0.0, budget.mean_wait(each)) for each in (first, later))
    return (cold, warm) if warm < (1 - NEARLY_ALL) * cold else None
