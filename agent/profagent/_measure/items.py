"""How much work a step does, from the steps in which the probe looked at the model's input."""

from itertools import pairwise
from statistics import fmean
from typing import NamedTuple

from .._probe.schema import Items
from .._records.archived import RankLog

FIRST_CALLS = 8  # Later ones are looked at so seldom that another prompt may begin between two.
LEAST_GROWING_CALLS = 3
LARGER_INPUT = 1.5


class ItemsPerStep(NamedTuple):
    """Means over the steps."""

    samples: float
    tokens: float  # Without padding. 0 where the input is neither text nor a sequence.
    padding: float
    elements: float

    @property
    def padding_share(self) -> float:
        return self.padding / (self.tokens + self.padding) if self.tokens else 0.0


def latest(log: RankLog) -> list[Items]:
    """Of the latest trial, where a sweep has several."""
    return [each for each in log.log.items if each.step >= max(log.log.trials, default=0)] or log.log.items


def of_rank(log: RankLog) -> ItemsPerStep | None:
    """None where no input was seen."""
    if not (seen := latest(log)):
        return None
    return ItemsPerStep(*(fmean(getattr(each, name) for each in seen) for name in ItemsPerStep._fields))


def differ_in_size(log: RankLog) -> bool:
    sizes = [each.elements for each in latest(log)]
    return bool(sizes) and max(sizes) > LARGER_INPUT * min(sizes)


def grows_by_a_token(log: RankLog) -> bool:
    """As when text is generated, and each call is given all tokens so far."""
    calls = [each for each in log.log.items if each.tokens and each.samples][:FIRST_CALLS]
    growing = [
        later.samples == earlier.samples
        and later.elements - earlier.elements == later.samples * (later.step - earlier.step)
        for earlier, later in pairwise(calls)
    ]
    return log.facts.trains is False and sum(growing) >= max(LEAST_GROWING_CALLS, len(growing) / 2)
