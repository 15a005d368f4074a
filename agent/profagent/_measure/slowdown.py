"""Notices, in a step log, that a job has become lastingly slower than its own norm."""

from collections.abc import Sequence
from itertools import pairwise
from statistics import median
from typing import NamedTuple

from .._probe.schema import Bucket, Log
from .._probe.steplog import WARM_UP_STEPS

FACTOR = 1.5
NORM_STEPS = 30
LASTING_STEPS = 20
LASTING_SECONDS = 3.0
LEAST_SLOWER = 0.005


class Slowdown(NamedTuple):
    step: int
    norm: float
    slow: float
    lost: float
    ongoing: bool
    loader_growth: float  # Seconds per step.


def _stretch(buckets: Sequence[Bucket], at: int) -> Sequence[Bucket] | None:
    steps, seconds = 0, 0.0
    for end in range(at, len(buckets)):
        steps, seconds = steps + buckets[end].steps, seconds + buckets[end].wall - buckets[end].paused
        if steps >= LASTING_STEPS and seconds >= LASTING_SECONDS and end >= at + 2:
            return buckets[at : end + 1]
    return None


def _slow_share(stretch: Sequence[Bucket], limit: float) -> float:
    return sum(each.pass_time > limit for each in stretch) / len(stretch)


def _loader(buckets: Sequence[Bucket]) -> float:
    return sum(each.loader for each in buckets) / sum(each.steps for each in buckets)


def find(log: Log) -> list[Slowdown]:
    """Each trial of a sweep has a norm of its own. Where most of them change their pace, they are meant to."""
    trials = {}
    for first, end in pairwise([1, *log.trials, 1 << 62]):
        own = [each for each in log.buckets if each.steps and first <= each.first < end]
        trials[first] = [each for each in own if each.first + each.steps >= first + WARM_UP_STEPS]
    if sum(map(_is_uneven, trials.values())) > max(2, len(trials) / 2):
        return []
    return [found for first, buckets in trials.items() for found in _in_one_trial(buckets, first)]


def _is_uneven(buckets: list[Bucket]) -> bool:
    limit = FACTOR * median(each.pass_time for each in buckets) if buckets else 0.0
    return sum(each.wall for each in buckets if each.pass_time > limit) > sum(each.wall for each in buckets) / 4


def _in_one_trial(buckets: list[Bucket], first: int) -> list[Slowdown]:
    normal: list[Bucket] = []
    found: list[Slowdown] = []
    at = 0
    while at < len(buckets):
        if buckets[at].first >= first + NORM_STEPS and len(normal) >= 3:
            norm = median(each.pass_time for each in normal)
            limit = max(FACTOR * norm, norm + LEAST_SLOWER)
            stretch = _stretch(buckets, at) if buckets[at].pass_time > limit else None
            if stretch and _slow_share(stretch, limit) >= 0.9 and _slow_share(stretch[:3], limit) == 1:
                end = at + len(stretch)
                while end < len(buckets) and _slow_share(buckets[end : end + 8], limit) > 0.25:
                    end += 1
                while end < len(buckets) and buckets[end].pass_time > limit:
                    end += 1
                slow = buckets[at:end]
                lost = sum((each.pass_time - norm) * max(each.steps, each.passes) for each in slow)
                pace = median(each.step_time for each in slow)
                norm *= pace / median(each.pass_time for each in slow)
                found.append(
                    Slowdown(slow[0].first, norm, pace, lost, end == len(buckets), _loader(slow) - _loader(normal))
                )
                at = end
                continue
        normal.append(buckets[at])
        at += 1
    return found
