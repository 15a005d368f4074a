"""Finds the weights that no optimizer holds, and those of them whose gradients a backward pass computes even so."""

from __future__ import annotations

import weakref
from typing import Any

from . import inputs, origins, unseen
from .session import Session

MOST_LOOKS, MOST_MODELS = 4, 64


def _states(module: Any) -> list[int]:
    """A gradient's version grows whenever a backward pass adds to it."""
    return [-1 if each.grad is None else each.grad._version for each in module.parameters(False)]


class Unlearned:
    def __init__(self, torch: Any) -> None:
        self.torch, self.looks, self.learned = torch, 0, 0
        self.watched: dict[int, list[int]] = {}  # By the module's id, so that none is kept alive.
        self.called: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self.passing: set[int] = set()  # Of those models, the ones with an input that needs its gradient.
        self.dead_ends: set[int] = set()  # The modules of models through which no useful gradient flows.

    def model_called(self, model: Any, arguments: Any) -> None:
        if self.looks < MOST_LOOKS and len(self.called) < MOST_MODELS and self.torch.is_grad_enabled():
            self.called[id(model)] = model
            with unseen.no_modes(self.torch):
                if inputs.need_gradients(self.torch, arguments):
                    self.passing.add(id(model))

    def _size(self, weights: Any) -> int:
        return sum(each.numel() for each in weights if "Uninitialized" not in type(each).__name__ and not each.is_meta)

    def backward_begins(self, session: Session) -> None:
        if self.looks >= MOST_LOOKS:
            return
        self.looks += 1
        groups = (group for made in list(origins.made_at) for group in vars(made).get("param_groups", ()))
        held = {id(weight): weight for group in groups for weight in group["params"]}
        with unseen.no_modes(self.torch):
            modules = list(origins.modules.values())
            others = [each for each in modules if held.keys().isdisjoint(map(id, each.parameters(False)))]
            self.learned = self._size(held.values())
            session.state.facts.unlearned_parameters = sum(self._size(each.parameters(False)) for each in others)
            # In training mode, the job may update them by hand.
            self.watched = {id(each): _states(each) for each in others if not each.training}
            ends = [each for key, each in list(self.called.items()) if key not in self.passing]
            ends = [each for each in ends if held.keys().isdisjoint(map(id, each.parameters()))]
            self.dead_ends = {id(module) for each in ends for module in each.modules()}

    def backward_ended(self, session: Session) -> None:
        watched, self.watched = self.watched, {}
        with unseen.no_modes(self.torch):
            changed = [each for each in list(origins.modules.values()) if id(each) in watched]
            changed = [each for each in changed if _states(each) != watched[id(each)]]
            size = sum(self._size(each.parameters(False)) for each in changed)
        if size:
            session.state.facts.needless_gradient_share = round(size / (size + self.learned), 3)
            session.state.facts.needless_backward = self.learned > 0 and self.dead_ends.issuperset(map(id, changed))
            session.log.unlearned_made_at = origins.of_model(changed[0])
