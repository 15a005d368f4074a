"""Finds gradients that are computed in vain: no optimizer holds their weights, or they are cleared before it steps."""

from __future__ import annotations

import weakref
from types import FrameType
from typing import Any

from . import inputs, origins, unseen
from .frames import Frame
from .session import Session
from .weights import weights_of

MOST_LOOKS, MOST_MODELS = 4, 64


def _states(module: Any) -> list[int]:
    """A gradient's version grows whenever a backward pass adds to it."""
    return [-1 if each.grad is None else each.grad._version for each in weights_of(module, False)]


def _state_of(model: Any) -> tuple[int, int] | None:
    """Of its first gradient. It changes when a pass adds to that, and when it is cleared."""
    return next(((id(each.grad), each.grad._version) for each in weights_of(model) if each.grad is not None), None)


class Unlearned:
    def __init__(self, torch: Any) -> None:
        self.torch, self.looks, self.learned = torch, 0, 0
        self.watched: dict[int, list[int]] = {}  # By the module's id, so that none is kept alive.
        self.fixed: set[int] = set()  # Those of them that the job does not update by hand either.
        self.left: dict[int, list[int]] = {}  # Their states after the last pass.
        self.left_at = 0
        self.called: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self.passing: set[int] = set()  # Of those models, the ones with an input that needs its gradient.
        self.dead_ends: set[int] = set()  # The modules of models through which no useful gradient flows.
        self.before: dict[int, tuple[int, int] | None] = {}  # The states of those models, as this pass began.
        self.fed: dict[int, tuple[int, int] | None] = {}  # After the last pass, of those that it reached.
        self.stepped: set[int] = set()  # The weights that were updated since.
        self.pass_at: list[Frame] = []

    def model_called(self, model: Any, arguments: Any) -> None:
        if self.looks < MOST_LOOKS and len(self.called) < MOST_MODELS and self.torch.is_grad_enabled():
            self.called[id(model)] = model
            with unseen.no_modes(self.torch):
                if inputs.need_gradients(self.torch, arguments):
                    self.passing.add(id(model))

    def _size(self, weights: Any) -> int:
        return sum(each.numel() for each in weights if "Uninitialized" not in type(each).__name__ and not each.is_meta)

    def backward_begins(self, session: Session, frame: FrameType) -> None:
        if self.looks >= MOST_LOOKS:
            self.fed = {}
            return
        self.looks += 1
        held = origins.learned_weights()
        with unseen.no_modes(self.torch):
            modules = list(origins.modules.values())
            others = [each for each in modules if held.keys().isdisjoint(map(id, weights_of(each, False)))]
            self.learned = self._size(held.values())
            session.state.facts.unlearned_parameters = sum(self._size(weights_of(each, False)) for each in others)
            self.watched = {id(each): _states(each) for each in others}
            # A job that updates them by hand has them in training mode, and clears their gradients in each step.
            left = self.left if session.steps > self.left_at else {}
            self.fixed = {id(e) for e in others if not e.training or left.get(id(e)) == self.watched[id(e)]}
            ends = [each for key, each in list(self.called.items()) if key not in self.passing]
            self._note_cleared(
                session, [each for each in ends if not held.keys().isdisjoint(map(id, weights_of(each)))]
            )
            ends = [each for each in ends if held.keys().isdisjoint(map(id, weights_of(each)))]
            self.dead_ends = {id(module) for each in ends for module in each.modules()}
        self.pass_at = origins.users_line(frame)

    def _note_cleared(self, session: Session, models: list[Any]) -> None:
        """A later model must have learned. Weights that act inside this one, as in a search, need the pass."""
        self.before = {id(each): _state_of(each) for each in models}
        later = (each for key, each in list(self.called.items()) if key in self.passing)
        has_learned = any(not self.stepped.isdisjoint(map(id, weights_of(each))) for each in later)
        for each in models if has_learned else ():
            is_cleared = self.fed.get(id(each)) not in (None, self.before[id(each)])
            if is_cleared and self.stepped.isdisjoint(map(id, weights_of(each))):
                session.state.facts.cleared_gradient_share = round(self._size(weights_of(each)) / self.learned, 3)
                session.log.cleared_pass_at = self.pass_at
        self.fed, self.stepped = {}, set()

    def optimizer_stepped(self, optimizer: Any) -> None:
        if self.fed:
            self.stepped.update(id(weight) for group in optimizer.param_groups for weight in group["params"])

    def backward_ended(self, session: Session) -> None:
        (watched, self.watched), (before, self.before) = (self.watched, {}), (self.before, {})
        with unseen.no_modes(self.torch):
            after = {key: _state_of(model) for key, model in list(self.called.items()) if key in before}
            self.fed = {key: state for key, state in after.items() if state != before[key]}
            modules = [each for each in list(origins.modules.values()) if id(each) in watched]
            self.left, self.left_at = {id(each): _states(each) for each in modules}, session.steps
            changed = [each for each in modules if id(each) in self.fixed and self.left[id(each)] != watched[id(each)]]
            size = sum(self._size(weights_of(each, False)) for each in changed)
        if size:
            session.state.facts.needless_gradient_share = round(size / (size + self.learned), 3)
            session.state.facts.needless_backward = self.learned > 0 and self.dead_ends.issuperset(map(id, changed))
            session.state.facts.inputs_need_gradients = bool(self.passing)
            session.log.unlearned_made_at = origins.of_model(changed[0])
