"""How much work a step does, from the steps in which the probe looked at the model's input."""

from statistics import fmean
from typing import NamedTuple

from .._archive.records import RankLog


class ItemsPerStep(NamedTuple):
    """Means over the steps."""

    samples: float
    tokens: float  # Without padding. 0 where the input is neither text nor a sequence.
    padding: float
    elements: float


def of_rank(log: RankLog) -> ItemsPerStep | None:
    """Of the latest trial, where a sweep has several. None where no input was seen."""
    seen = [each for each in log.log.items if each.step >= max(log.log.trials, default=0)] or log.log.items
    if not seen:
        return None
    return ItemsPerStep(*(fmean(getattr(each, name) for each in seen) for name in ItemsPerStep._fields))
