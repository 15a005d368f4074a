"""Finds a fixed model, such as a teacher or a target network, that a training step calls for one item after another."""

from __future__ import annotations

from collections import Counter
from types import FrameType
from typing import Any

from . import inputs, origins, unseen
from .session import Session
from .weights import weights_of

MANY_CALLS, MOST_ITEMS = 8, 4


class SingleCalls:
    def __init__(self, torch: Any) -> None:
        self.torch, self.step = torch, 0
        self.calls: Counter[int] = Counter()  # In that step, by the model's id.
        self.found = 0

    def model_called(self, session: Session, model: Any, args: Any, kwargs: Any, frame: FrameType) -> None:
        if self.step != session.steps:
            self.step, self.calls, self.found = session.steps, Counter(), 0
        self.calls[id(model)] += 1
        if self.calls[id(model)] == MANY_CALLS and not self.found and self._is_fixed_and_idle(model, args, kwargs):
            self.found, session.log.single_calls_at = id(model), origins.users_line(frame)
        if self.found == id(model):
            session.state.facts.single_calls = self.calls[id(model)]

    def _is_fixed_and_idle(self, model: Any, args: Any, kwargs: Any) -> bool:
        """The calls of a model that learns often depend on each other, as a decoder's or a policy's do."""
        try:
            with unseen.no_modes(self.torch):
                items, weights = inputs.count(self.torch, model, args, kwargs, False), set(map(id, weights_of(model)))
        except Exception:  # A tensor's subclass may refuse any question.
            return False
        return bool(items and items.samples <= MOST_ITEMS and weights and weights.isdisjoint(origins.learned_weights()))
