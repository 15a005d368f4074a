"""Finds the layers that are given the same values again and return the same result, in a step or from step to step.

It follows each call of a module in two early steps. A tensor is known by its shape and its sum.
"""

from __future__ import annotations

import sys
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Callable

from . import facts, inputs, origins, unseen
from .inspection import seconds_without_a_core
from .originals import thread, time
from .patches import Patcher
from .schema import RepeatedLayer
from .session import Session

FIRST_STEP, PRICED_STEP = 2, 3
MOST_CALLS = 3000  # In each of them.
MOST_FOUND = 8
SHORTEST_WAIT = 0.001
CALLS_TO_BEGIN = 10  # Putting the hook in place costs as much as so many calls.


@dataclass
class _Call:
    module: Any
    given: object
    began: float
    repeats: list[tuple[Any, RepeatedLayer]] = field(default_factory=list)  # The outermost of those inside it.


class RepeatedLayers:
    def __init__(self, torch: Any, patcher: Patcher) -> None:
        self.torch, self.patcher = torch, patcher
        shield = patcher.shield
        self.began, self.ended, self.stop = shield(self._began), shield(self._ended), shield(self._stop)
        self.session: Session | None = None  # While a model's call is followed.
        self.thread = self.calls = self.step = 0
        self.own_seconds = self.queued = self.read_at = 0.0
        self.open: list[_Call] = []
        self.last_step_of: dict[object, int] = {}
        self.found: dict[int, RepeatedLayer] = {}  # By the module's id.

    def follow(self, session: Session, model: Any) -> None:
        """Until `stop`, at the end of this call."""
        step = session.steps + 1
        if step < self.step or step > PRICED_STEP:
            self.last_step_of, self.found = {}, {}
        self.calls, self.step = self.calls * (step == self.step), step
        may_follow = FIRST_STEP <= step <= PRICED_STEP and self.calls < MOST_CALLS and self.session is None
        # Where weights are sharded, a layer may be given a tensor whose memory is not there yet.
        if may_follow and session.state.facts.wrapper in ("none", "DDP") and facts.has_weights(model):
            self.calls += CALLS_TO_BEGIN
            self.session, self.thread = session, thread.get_ident()
            self.patcher.replace(self.torch.nn.Module, "_call_impl", self._module_call)

    def _stop(self) -> None:
        if self.thread == thread.get_ident():
            self.patcher.restore(self.torch.nn.Module, "_call_impl")
            self.session, self.open = None, []

    def _module_call(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if self.session is None or self.thread != thread.get_ident() or (self.calls >= MOST_CALLS and self.open):
            return original(*args, **kwargs)
        self.began(args[0], (*args[1:], *kwargs.values()))
        result = None
        try:
            result = original(*args, **kwargs)
        finally:
            self.ended(result, sys._getframe())
        return result

    def _sums(self, value: Any) -> tuple[Any, ...] | None:
        began, found = self._clock(), None
        with suppress(Exception), unseen.no_modes(self.torch):  # Some number formats have no sum.
            found = inputs.sums(self.torch, value) if self.calls < MOST_CALLS else None
        took = self._clock() - began
        self.own_seconds += took
        return found

    def _clock(self) -> float:
        """Without our own work and the waits for a core, since a single step sets the price."""
        now = time.perf_counter()
        if now - self.read_at > SHORTEST_WAIT:
            self.read_at, self.queued = now, seconds_without_a_core()
        return now - self.queued - self.own_seconds

    def _began(self, module: Any, given: Any) -> None:
        self.calls += 1
        self.open.append(_Call(module, self._sums(given), self._clock()))

    def _ended(self, result: Any, frame: Any) -> None:
        assert self.session
        call = self.open.pop()
        seconds = self._clock() - call.began
        returned = None if call.given is None else self._sums(result)
        if returned and any(total for _, total, _ in returned):  # Zeros may be the data's chance.
            learns = any(requires_grad for _, _, requires_grad in returned)
            # A result with gradients serves one backward pass only.
            key = id(call.module), call.given, returned, (self.step, self.session.passes) if learns else None
            last, self.last_step_of[key] = self.last_step_of.get(key), self.step
            if last and self.step == PRICED_STEP:
                repeat = RepeatedLayer("", origins.users_line(frame), 1, seconds, last < self.step, learns)
                call.repeats = [(call.module, repeat)]
        if self.open:
            self.open[-1].repeats += call.repeats
        elif self.step == PRICED_STEP:
            self.session.log.followed_seconds += seconds
            self.session.log.repeated_layers = self._costliest(call)

    def _costliest(self, outermost: _Call) -> list[RepeatedLayer]:
        """In the order of their calls."""
        paths = {id(each): path for path, each in outermost.module.named_modules()} if outermost.repeats else {}
        for module, repeat in outermost.repeats:
            path, kind = paths.get(id(module)), type(module).__name__
            repeat.name = f"{kind} ({path})" if path else kind
            known = self.found.setdefault(id(module), repeat)
            if known is not repeat:
                known.calls, known.seconds = known.calls + 1, known.seconds + repeat.seconds
        costliest = sorted(self.found.values(), key=lambda each: -each.seconds)[:MOST_FOUND]
        return [each for each in self.found.values() if each in costliest]
