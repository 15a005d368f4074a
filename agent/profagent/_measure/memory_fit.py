"""What a whole step needs of a GPU's memory, and the batch that would fit.

Activations grow with the batch, and nothing else does. That holds at each moment of a step, so each sets a limit.
"""

import math
from typing import NamedTuple

from .._probe.schema import ACTIVATIONS, GRADIENTS, OPTIMIZER_STATE, OTHER_TENSORS, Census
from .memory_use import MemoryUse, by_kind

# What is lost between blocks, as shares. Large activations leave large holes, and small ones split gradients' blocks.
FIXED_GAPS, GRADIENT_GAPS, ACTIVATION_GAPS, LARGEST_GAP = 0.03, 0.3, 0.15, 0.3
BACKWARD_COPIES = 2  # The gradients into and out of the largest activation.
UNSEEN_MARGIN = 1.25  # For the part of a first forward pass that never ran.


class Moment(NamedTuple):
    fixed: float
    activations: float


class Need(NamedTuple):
    moments: list[Moment]
    batch: int  # 0 where it is not known.
    is_measured: bool  # Otherwise it is estimated from part of a step.

    @property
    def bytes(self) -> float:
        return max(map(sum, self.moments))

    @property
    def activations(self) -> float:
        return max(each.activations for each in self.moments)

    @property
    def fixed(self) -> float:
        return max(each.fixed for each in self.moments)

    def batch_that_fits(self, use: MemoryUse) -> int | None:
        if not self.batch or not self.activations:
            return None
        if (1 + FIXED_GAPS) * self.fixed > use.room:
            return 0
        seen = use.history.peak or use.census
        lumpy = seen.largest / max([seen.largest, 1, *(each.activations for each in _moments(seen))])
        room = use.room - GRADIENT_GAPS * seen.trained * bool(use.facts.trains)
        growth = min((room - (1 + FIXED_GAPS) * fixed) / more for fixed, more in self.moments if more)
        return max(0, math.floor(self.batch * growth / (1 + ACTIVATION_GAPS + LARGEST_GAP * lumpy)))


def _moments(census: Census) -> list[Moment]:
    """In a first step the optimizer's state comes late. In all others it is there throughout."""

    def column(row: list[int], kind: str) -> int:
        return sum(held for holder, held in zip(census.holders, row, strict=False) if holder.kind == kind)

    state = max((column(row, OPTIMIZER_STATE) for row in census.curve), default=0) + census.state_to_come
    return [
        Moment(sum(row) - column(row, ACTIVATIONS) - column(row, OPTIMIZER_STATE) + state, column(row, ACTIVATIONS))
        for row in census.curve
    ]


def _batch(census: Census) -> int:
    return census.batch or census.samples


def _scaled(moments: list[Moment], factor: float, more: float = 0) -> list[Moment]:
    return [Moment(fixed + more, factor * activations) for fixed, activations in moments]


def _of_a_survivor(use: MemoryUse, usual: Census) -> Need:
    beyond = use.by_kind - by_kind(usual)
    at_peak = by_kind(usual)[ACTIVATIONS]
    most = max((each.activations for each in _moments(usual)), default=0)
    factor = 1 + beyond[ACTIVATIONS] / max(at_peak, most, 1)
    return Need(_scaled(_moments(usual), factor, beyond[OTHER_TENSORS]), _batch(usual), True)


def _after_ordinary_steps(use: MemoryUse, usual: Census) -> Need:
    """The number of activations shows how far the step had come."""
    census, moments = use.census, _moments(usual)
    most = max(each.activations for each in moments)
    if census.samples > usual.samples > 0 and census.elements * usual.samples == usual.elements * census.samples:
        return Need(_scaled(moments, census.samples / usual.samples), _batch(census), True)
    done = min(1.0, (census.activations + 1) / usual.activations)
    by_input = census.elements / usual.elements if usual.elements else 0
    factor = max(1.0, by_input, (use.by_kind[ACTIVATIONS] + census.wanted) / (done * most))
    if census.phase != "forward" or not max(census.largest, census.wanted) > usual.largest:
        factor = max(1.0, by_input, use.by_kind[ACTIVATIONS] / most)
    return Need(_scaled(moments, factor), _batch(census) or _batch(usual), factor == 1)


def _in_a_first_step(use: MemoryUse) -> Need:
    census, kinds = use.census, use.by_kind
    seen = max([kinds[ACTIVATIONS], *(each.activations for each in _moments(census))])
    is_whole, trains = census.phase in ("backward", "optimizer"), census.phase != "inference"
    fixed = use.tensors - kinds[ACTIVATIONS] - kinds[GRADIENTS] + census.state_to_come * trains
    largest = max(census.largest, census.wanted * (census.phase != "optimizer"))
    if not is_whole:
        seen = (seen + census.wanted) / ((trains and census.progress) or 1)
    if census.phase != "optimizer":
        seen += BACKWARD_COPIES * largest
    gradients = census.trained * trains
    # torch's optimizers work on a copy of all gradients at once.
    moments = [Moment(fixed, seen * (1 if is_whole else UNSEEN_MARGIN)), Moment(fixed + gradients, seen / 4)]
    moments.append(Moment(fixed + gradients * (2 if census.state_to_come or kinds[OPTIMIZER_STATE] else 1), 0))
    return Need(moments, _batch(census), is_whole)


def need(use: MemoryUse) -> Need | None:
    """None without steps or a model, and for a snapshot's file."""
    usual = use.history.peak
    if usual and usual.activations and usual.curve:
        return _after_ordinary_steps(use, usual) if use.ran_out else _of_a_survivor(use, usual)
    return _in_a_first_step(use) if use.ran_out and use.census.trained + use.census.samples else None


def batch_that_fits(use: MemoryUse) -> int | None:
    return found.batch_that_fits(use) if (found := need(use)) else None
