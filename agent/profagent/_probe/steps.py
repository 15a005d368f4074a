"""Recognises steps and loader waits in an unedited script."""

from __future__ import annotations

import functools
import sys
import threading
import time
from typing import Any, Callable

from . import after_import, facts
from .session import FORWARD, MARK_STEP, OPTIMIZER, Session
from .shield import Shield


class _LoaderWaits(threading.local):
    """Per thread, because a prefetching thread's waits hold up no step."""

    seconds = 0.0


class StepSignals:
    def __init__(self, torch: Any, session: Callable[[], Session | None], shield: Shield) -> None:
        self.torch, self.session, self.shield = torch, session, shield
        # Inside a trace our wrappers must be plain calls, or they would add graph breaks and false steps.
        self.compiling = getattr(getattr(torch, "compiler", None), "is_dynamo_compiling", None) or _old_is_compiling
        # It grows with each operator that autograd records, so it shows for free whether a forward pass ran.
        self.autograd_clock = getattr(torch.autograd, "_get_sequence_nr", time.perf_counter_ns)
        self.clock_at_step = -1
        self.in_optimizer = False
        self.in_call = False
        self.follows_backward = False
        self.stepped_in_backward: Any = None
        self.loader_waits = _LoaderWaits()

    def install(self) -> None:
        self._follow_modules()
        self._follow_optimizers()
        self._follow_loaders()
        self._follow_graph_replays()
        after_import("habana_frameworks.torch.core", self.shield(self._follow_mark_step))

    def _follow_modules(self) -> None:
        module_class, compiling = self.torch.nn.Module, self.compiling
        original = self.plain_call = module_class.__call__
        begins, ends = self.shield(self._call_begins), self.shield(self._tick)

        @functools.wraps(original)
        def call(*args: Any, **kwargs: Any) -> Any:
            if compiling() or self.in_call:
                return original(*args, **kwargs)
            counts = begins(args[0])
            self.in_call = True
            try:
                result = original(*args, **kwargs)
            finally:
                self.in_call = False
            if counts:
                ends(FORWARD)
            return result

        module_class.__call__ = self.counting_call = self.shield.uncompiled(call)

    def _call_begins(self, module: Any) -> bool:
        session = self.session()
        if session is None or session.signal > FORWARD or self.torch.jit.is_tracing():
            return False
        if session.leader() is not module and next(module.parameters(), None) is None:
            return False  # A loss or a transform.
        session.use_signal(FORWARD)
        return session.follows(module)

    def _tick(self, signal: int) -> None:
        session = self.session()
        if session is not None and session.signal <= signal:
            session.use_signal(signal)
            self._step_ended(session)

    def _follow_optimizers(self) -> None:
        optimizer_class, compiling = self.torch.optim.Optimizer, self.compiling
        made, stepped = self.shield(self._optimizer_made), self.shield(self._optimizer_stepped)

        def counting(step: Callable[..., Any]) -> Callable[..., Any]:
            @functools.wraps(step)
            def counted_step(*args: Any, **kwargs: Any) -> Any:
                if compiling() or self.in_optimizer:  # A subclass's step calls its parent's.
                    return step(*args, **kwargs)
                self.in_optimizer = True
                try:
                    result = step(*args, **kwargs)
                finally:
                    self.in_optimizer = False
                stepped(args[0])
                return result

            return self.shield.uncompiled(counted_step)

        original = optimizer_class.__init__

        @functools.wraps(original)
        def init(optimizer: Any, *args: Any, **kwargs: Any) -> None:
            original(optimizer, *args, **kwargs)
            if compiling():
                return
            # Outside torch's own wrapper, so a step ends after the optimizer's span. `wraps` carries its mark over.
            kind = type(optimizer)
            if not getattr(kind.step, "profagent_counts", False):
                kind.step = counting(kind.step)
                kind.step.profagent_counts = True
            made()

        optimizer_class.__init__ = self.shield.uncompiled(init)

    def _optimizer_made(self) -> None:
        # Training needs no hook on each module, but removing it after a compilation would cause another.
        module_class = self.torch.nn.Module
        compiled = getattr(sys.modules.get("torch._dynamo.convert_frame"), "FRAME_COUNTER", 0)
        if module_class.__call__ is self.counting_call and not compiled:
            module_class.__call__ = self.plain_call
        session = self.session()
        if session is not None:
            session.use_signal(OPTIMIZER)

    def _optimizer_stepped(self, optimizer: Any) -> None:
        session = self.session()
        if session is None:
            return
        if session.signal != OPTIMIZER:
            session.use_signal(OPTIMIZER)
        if facts.is_in_backward(self.torch):
            self._step_after_backward(optimizer)
            return
        clock, parameter = self.autograd_clock(), _first_parameter(optimizer)
        # ZeRO steps once per part of the parameters, with no forward pass between; stage 3 moves the clock even so.
        # A part goes by its id, since swap_tensors refuses a tensor that has a weak reference.
        if clock != self.clock_at_step and session.follows(optimizer, id(parameter)):
            self.clock_at_step = clock
            if not session.steps:
                session.record.state["facts"]["dtype"] = str(getattr(parameter, "dtype", "")).replace("torch.", "")
            self._step_ended(session)

    def _step_after_backward(self, optimizer: Any) -> None:
        """No window can open inside a backward pass. The first one is under way already, and counts as start-up."""
        if self.stepped_in_backward is None:
            self.stepped_in_backward = optimizer
        if self.follows_backward:
            return
        self.follows_backward = True
        original, ended = self.torch.autograd.backward, self.shield(self._backward_ended)

        @functools.wraps(original)
        def backward(*args: Any, **kwargs: Any) -> Any:
            result = original(*args, **kwargs)
            if not self.compiling():
                ended()
            return result

        self.torch.autograd.backward = self.shield.uncompiled(backward)

    def _backward_ended(self) -> None:
        optimizer, self.stepped_in_backward = self.stepped_in_backward, None
        if optimizer is not None:
            self._optimizer_stepped(optimizer)

    def _follow_graph_replays(self) -> None:
        graph_class: Any = getattr(self.torch.cuda, "CUDAGraph", None)
        if graph_class is None:
            return
        original = graph_class.replay

        @functools.wraps(original)
        def replay(graph: Any) -> Any:
            self.clock_at_step = -1  # A replayed forward pass is one that autograd does not see.
            return original(graph)

        graph_class.replay = self.shield.uncompiled(replay)

    def _follow_mark_step(self, core: Any) -> None:
        original, tick = core.mark_step, self.shield(self._tick)

        @functools.wraps(original)
        def mark_step(*args: Any, **kwargs: Any) -> Any:
            result = original(*args, **kwargs)
            if not self.compiling() and not self.in_call:
                tick(MARK_STEP)
            return result

        core.mark_step = self.shield.uncompiled(mark_step)

    def _follow_loaders(self) -> None:
        loaders = self.torch.utils.data.dataloader
        self._time_waits(loaders.DataLoader, "__iter__", self.shield(self._epoch_began))
        self._time_waits(loaders._BaseDataLoaderIter, "__next__", None)

    def _time_waits(self, owner: Any, name: str, then: Callable[[Any], None] | None) -> None:
        original, compiling, clock, waits = getattr(owner, name), self.compiling, time.perf_counter, self.loader_waits

        @functools.wraps(original)
        def timed(source: Any) -> Any:
            if compiling() or self.in_call:
                return original(source)
            self.in_call = True  # Modules that a dataset runs are no steps.
            began = clock()
            try:
                result = original(source)
            finally:
                self.in_call = False
            waits.seconds += clock() - began
            if then:
                then(source)
            return result

        setattr(owner, name, self.shield.uncompiled(timed))

    def _epoch_began(self, loader: Any) -> None:
        session = self.session()
        if session is not None and session.steps < 2:  # Later loaders are mostly for evaluation.
            session.record.state["facts"].update(facts.of_loader(loader))

    def _step_ended(self, session: Session) -> None:
        waited, self.loader_waits.seconds = self.loader_waits.seconds, 0.0
        session.tick(waited)


def _first_parameter(optimizer: Any) -> Any:
    for group in optimizer.param_groups:
        for parameter in group["params"]:
            return parameter
    return None


def _old_is_compiling() -> bool:
    dynamo = sys.modules.get("torch._dynamo")
    return dynamo is not None and bool(getattr(dynamo, "is_compiling", bool)())
