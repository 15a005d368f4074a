"""Recognises steps in an unedited script."""

from __future__ import annotations

import sys
import weakref
from types import FrameType
from typing import Any, Callable

from . import after_import, facts, origins, settings, unseen
from .closures import Closures
from .device_clock import DeviceClock
from .device_memory import DeviceMemoryWatch
from .graphs import GraphSteps
from .inner_loop import InnerLoop
from .inspection import Inspection
from .loaders import LoaderWaits
from .originals import time
from .patches import GRAPH, Bypass, Patcher
from .repeated_layers import RepeatedLayers
from .repeats import Repeats
from .session import BACKWARD, FORWARD, MARK_STEP, OPTIMIZER, Session
from .single_calls import SingleCalls
from .unlearned import Unlearned

# So many calls of a model without gradients, before an optimizer's first step, show a job that does not train.
CALLS_WITHOUT_TRAINING = 16

Original = Callable[..., Any]


class StepMarkers:
    def __init__(
        self, torch: Any, session: Callable[[], Session | None], patcher: Patcher, memory: DeviceMemoryWatch
    ) -> None:
        self.torch, self.session, self.patcher, self.memory = torch, session, patcher, memory
        # It grows with each operator that autograd records, so it shows for free whether a forward pass ran.
        self.autograd_clock = getattr(torch.autograd, "_get_sequence_nr", time.perf_counter_ns)
        self.clock_at_step = -1
        # Only the outermost call counts: modules nest, datasets run modules, and a subclass's step calls its parent's.
        self.in_call, self.in_optimizer, self.in_backward = Bypass(), Bypass(), Bypass()
        self.optimizer_classes: weakref.WeakSet[type] = weakref.WeakSet()
        self.stepped_in_backward: Any = None
        self.graphs = GraphSteps()
        self.inspection = Inspection(torch)
        self.unlearned = Unlearned(torch)
        self.single_calls = SingleCalls(torch)
        self.repeats = Repeats(torch, self.autograd_clock)
        self.layers = RepeatedLayers(torch, patcher)
        self.inner_loop, self.loop_found = InnerLoop(), patcher.shield(self._loop_found)
        self.shell: Callable[[], Any] = type(None)  # Gives the module with such a loop. Dynamo would look at a lambda.
        self.note_origin = patcher.shield(origins.note)
        self.loaders = LoaderWaits(session, self.inspection, self.in_call, patcher)
        self.watches_modules = True
        self.has_trained, self.idle_calls = False, 0
        shield = patcher.shield
        self.capture_begins, self.graph_replayed = shield(self.graphs.capture_begins), shield(self._graph_replayed)
        self.call_begins, self.tick = shield(self._call_begins), shield(self._tick)
        self.optimizer_made, self.optimizer_stepped = shield(self._optimizer_made), shield(self._optimizer_stepped)
        self.backward_begins, self.backward_ended = shield(self._backward_begins), shield(self._backward_ended)
        self.hold_clock = shield(lambda: self._with_clock(DeviceClock.capture_begins))
        self.free_clock = shield(lambda: self._with_clock(DeviceClock.capture_ended))
        self.autocast_entered = shield(self._autocast_entered)
        self.before_capture, self.after_capture = shield(self._before_capture), shield(self._after_capture)
        # A module without any may be a shell around a model that it does not register.
        self.has_weights = shield(facts.has_weights)
        self.closures = Closures(torch, shield, self._optimizer_stepped)
        self.counted_closure = shield(self._counted_closure)

    def install(self) -> None:
        torch, replace, shield = self.torch, self.patcher.replace, self.patcher.shield
        replace(torch.nn.Module, "__call__", self._module_call, self.in_call)
        for name in ("__init__", "__setstate__"):
            replace(torch.optim.Optimizer, name, self._optimizer_setup)
        engine = "_engine_run_backward"  # From torch 2.3, both of the others end in this one.
        for name in [engine] if hasattr(torch.autograd, engine) else ["backward", "grad"]:
            replace(torch.autograd, name, self._backward, self.in_backward)
        self.loaders.install(torch.utils.data.dataloader)
        graph = getattr(torch.cuda, "CUDAGraph", None)
        replace(graph, "capture_begin", self._graph_capture)
        self.patcher.at_first(GRAPH, lambda: replace(graph, "capture_end", self._graph_capture_end))
        self.patcher.at_first(GRAPH, lambda: replace(graph, "replay", self._graph_replay))
        after_import(
            "habana_frameworks.torch.core",
            shield(lambda core: replace(core, "mark_step", self._mark_step, self.in_call)),
        )
        replace(getattr(torch, "autocast", None), "__enter__", self._autocast)
        after_import("torch._dynamo.eval_frame", shield(self._dynamo_loaded))

    def _dynamo_loaded(self, eval_frame: Any) -> None:
        # A compiled model's own call lies outside its graph, so a hook there causes no compilation.
        self.patcher.replace(eval_frame.OptimizedModule, "__call__", self._module_call, self.in_call)
        if str(self.torch.__version__).startswith(("2.0.", "2.1.", "2.2.")):
            self._outlast_dynamo_patcher(eval_frame)

    def _watch_modules(self, wanted: bool) -> None:
        """Training needs a hook on each module only while it is inspected. A change after compiling would recompile."""
        if wanted != self.watches_modules and not settings.has_compiled():
            module = self.torch.nn.Module
            if not wanted:
                self.patcher.restore(module, "__call__")
            elif not self.patcher.is_replaced(module.__call__):
                self.patcher.replace(module, "__call__", self._module_call, self.in_call)
            self.watches_modules = wanted

    def _autocast(self, original: Original, context: Any) -> Any:
        result = original(context)
        if self.inspection.active or self.memory.is_attentive:
            self.autocast_entered(context)
        return result

    def _autocast_entered(self, context: Any) -> None:
        session = self.session()
        if session is not None and getattr(context, "_enabled", False):
            session.state.facts.autocast = settings.format_name(context.fast_dtype)
            self.memory.has_cast = True

    def _module_call(self, original: Original, *args: Any, **kwargs: Any) -> Any:
        module, loop = args[0], self.inner_loop
        if module is self.shell():
            return original(*args, **kwargs)
        is_inner = loop.outer is not None and not self.loop_found(module)
        counts = not is_inner and self.call_begins(args, kwargs, sys._getframe())
        try:
            self.in_call.active = loop.outer is not module and (
                counts or is_inner or self.has_weights(module) is not False
            )
            result = original(*args, **kwargs)
        finally:
            self.in_call.active = False
            if loop.outer is module:
                loop.outer = None
            if self.repeats.is_following:
                self.repeats.stop()
            if self.layers.session is not None:
                self.layers.stop()
        if counts and module is not self.shell():
            self.tick(FORWARD)
        return result

    def _loop_found(self, module: Any) -> bool:
        """If so, the count begins anew, with the calls inside."""
        session, loop = self.session(), self.inner_loop
        if session is None or session.marker != FORWARD or not loop.is_called_again(module):
            return False
        self.shell, loop.outer = weakref.ref(loop.outer), None
        session.count_anew(FORWARD)
        return True

    def _call_begins(self, args: tuple[Any, ...], kwargs: dict[str, Any], frame: FrameType) -> bool:
        session, module = self.session(), args[0]
        if session is None or self.torch.jit.is_tracing():
            return False
        self.memory.model_called(module, args[1:], kwargs)
        if self.inspection.active and not facts.is_in_backward(self.torch):
            if session.clock is not None and not self.inspection.calls:
                session.clock.mark()
            self.unlearned.model_called(module, (args[1:], kwargs))
            if self.has_trained:
                self.single_calls.model_called(session, module, args[1:], kwargs, frame)
            is_first = self.inspection.model_called(session, module, args[1:], kwargs)
            if is_first:
                session.log.model_called_at = origins.users_line(frame)
            self._look_for_repeats(session, module, (*args[1:], *kwargs.values()), is_first)
        if session.marker > FORWARD and not self._optimizer_is_unused(session, module):
            return False
        if session.leader() is not module and not facts.has_weights(module):
            return False  # A loss or a transform.
        session.use_marker(FORWARD)
        if not session.steps and self.shell() is None and not self.torch.is_grad_enabled():
            self.inner_loop.watch(module)
        return session.follows(module)

    def _look_for_repeats(self, session: Session, module: Any, inputs: tuple[Any, ...], is_first: bool) -> None:
        """Only on CPUs do samples say what a function costs. A profiler or a compiler must not meet our hook."""
        if facts.accelerator(self.torch):
            return
        is_free = not (settings.has_compiled() or self.torch.autograd._profiler_enabled())
        if is_free:
            self.layers.follow(session, module)
        if self.has_trained and is_first:
            self.repeats.model_called(session.log.repeated, session.steps, inputs, is_free)

    def _optimizer_is_unused(self, session: Session, module: Any) -> bool:
        """If so, the count starts again with calls. It does once more if the optimizer steps after all."""
        if self.has_trained or session.marker != OPTIMIZER or not facts.has_weights(module):
            return False
        if module.training and self.torch.is_grad_enabled():
            self._training_begins(session)
            return False
        self.idle_calls += 1
        if self.idle_calls > CALLS_WITHOUT_TRAINING:
            session.count_anew(FORWARD)
        return session.marker == FORWARD

    def _training_begins(self, session: Session) -> None:
        self.has_trained = True
        session.use_marker(OPTIMIZER)
        self._watch_modules(False)

    def _tick(self, marker: int) -> None:
        session = self.session()
        if session is not None and session.marker <= marker:
            session.use_marker(marker)
            self._step_ended(session)

    def _optimizer_setup(self, original: Original, *args: Any, **kwargs: Any) -> None:
        original(*args, **kwargs)
        self.optimizer_made(type(args[0]))
        self.note_origin(args[0], sys._getframe())

    def _count_steps_of(self, kind: Any) -> None:
        """Ours goes outside torch's own wrapper, so that a step ends after the optimizer's span."""
        if not self.patcher.is_replaced(kind.step):
            self.patcher.restore(kind, "step")  # A class that came back from a pickle has an idle copy of ours.
            self.patcher.replace(kind, "step", self._optimizer_step, self.in_optimizer)
            self.optimizer_classes.add(kind)

    def _optimizer_made(self, kind: Any) -> None:
        self._count_steps_of(kind)
        self._watch_modules(not self.has_trained)
        session = self.session()
        if session is not None:
            session.use_marker(OPTIMIZER)

    def _outlast_dynamo_patcher(self, eval_frame: Any) -> None:
        """In torch 2.0 to 2.2, the first compilation takes one wrapper off each built-in optimizer's step."""
        shield, done = self.patcher.shield, Bypass()
        take_off, put_on = shield(self.patcher.restore), shield(self._count_steps_of)

        def patch(original: Original) -> None:
            done.active, kinds = True, list(self.optimizer_classes)
            for kind in kinds:
                take_off(kind, "step")
            original()
            for kind in kinds:
                put_on(kind)

        self.patcher.replace(eval_frame.TorchPatcher, "patch", patch, done)

    def _optimizer_step(self, original: Original, *args: Any, **kwargs: Any) -> Any:
        closure = args[1] if len(args) > 1 else kwargs.get("closure")
        counted = self.counted_closure(args[0], closure) if callable(closure) else None
        if counted is not None and len(args) > 1:
            args = (args[0], counted, *args[2:])
        elif counted is not None:
            kwargs["closure"] = counted
        try:
            self.in_optimizer.active = True
            result = original(*args, **kwargs)
        finally:
            self.in_optimizer.active = False
            if counted is not None:
                self.closures.show_spans()
        self.optimizer_stepped(args[0])
        return result

    def _counted_closure(self, optimizer: Any, closure: Callable[..., Any]) -> Any:
        session = self.session()
        return session and self.closures.counted(optimizer, closure, session.windows.current is not None)

    def _optimizer_stepped(self, optimizer: Any) -> None:
        session = self.session()
        if session is None:
            return
        self.unlearned.optimizer_stepped(optimizer)
        if session.marker != OPTIMIZER or not self.has_trained:
            self._training_begins(session)
        if facts.is_in_backward(self.torch):  # No window can open there, so the step ends with that pass.
            if self.stepped_in_backward is None:
                self.stepped_in_backward = optimizer
            return
        clock, parameter = self.autograd_clock(), _first_parameter(optimizer)
        # ZeRO steps once per part of the parameters, with no forward pass between; stage 3 moves the clock even so.
        # A part goes by its id, since swap_tensors refuses a tensor that has a weak reference.
        if clock != self.clock_at_step and session.follows(optimizer, id(parameter), parameter):
            self.clock_at_step = clock
            if not session.steps or self.inspection.active:
                with unseen.no_modes(self.torch):
                    settings.note_optimizer(optimizer, parameter, session.state.facts)
                session.log.optimizer_made_at = origins.made_at.get(optimizer, [])
            self._step_ended(session)

    def _backward(self, original: Original, *args: Any, **kwargs: Any) -> Any:
        self.backward_begins(sys._getframe())
        try:
            self.in_backward.active = True
            result = original(*args, **kwargs)
        finally:
            self.in_backward.active = False
        self.backward_ended()
        return result

    def _backward_begins(self, frame: FrameType) -> None:
        session = self.session()
        if session is not None:
            session.windows.before_backward()
            if self.inspection.active:
                session.state.facts.anomaly_detection = bool(self.torch.is_anomaly_enabled())
                self.unlearned.backward_begins(session, frame)

    def _backward_ended(self) -> None:
        session = self.session()
        if session is None or facts.is_in_backward(self.torch):  # A checkpoint's own pass, on a device's thread.
            return
        session.passes += 1
        self.memory.backward_ended()
        if self.unlearned.watched or self.unlearned.before:
            self.unlearned.backward_ended(session)
        if self.inspection.active and session.marker == FORWARD:
            self.inspection.backward_ended(session)
        optimizer, self.stepped_in_backward = self.stepped_in_backward, None
        if optimizer is not None:
            self._optimizer_stepped(optimizer)
        self._tick(BACKWARD)
        session.windows.after_backward(session.steps + 1)

    def _graph_capture(self, original: Original, graph: Any, *args: Any, **kwargs: Any) -> Any:
        self.before_capture()
        self.hold_clock()
        try:
            result = original(graph, *args, **kwargs)
        except BaseException:
            self.free_clock()
            raise
        self.capture_begins(graph)
        return result

    def _graph_capture_end(self, original: Original, graph: Any) -> Any:
        self.graphs.capture_ends()
        try:
            result = original(graph)
        finally:
            self.free_clock()
        self.after_capture()
        return result

    def _before_capture(self) -> None:
        session = self.session()
        if session is not None:
            self.graphs.before_capture(session)

    def _after_capture(self) -> None:
        session = self.session()
        if session is not None:
            self.graphs.after_capture(session)

    def _with_clock(self, action: Callable[[DeviceClock], None]) -> None:
        session = self.session()
        if session is not None and session.clock is not None:
            action(session.clock)

    def _graph_replay(self, original: Original, graph: Any) -> Any:
        self.clock_at_step = -1  # A replayed forward pass is one that autograd does not see.
        result = original(graph)
        self.graph_replayed(graph)
        return result

    def _graph_replayed(self, graph: Any) -> None:
        session = self.session()
        is_inside_a_step = self.in_call.active or self.in_optimizer.active
        if session is not None and self.graphs.is_step(session, graph, is_inside_a_step):
            self._step_ended(session)

    def _mark_step(self, original: Original, *args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        self.tick(MARK_STEP)
        return result

    def _step_ended(self, session: Session) -> None:
        if self.graphs.takes_step(session):
            return
        waited = self.loaders.step_ended(session)
        if self.inspection.active:
            self.inspection.note_clocks(session)
        session.tick(waited)
        if session.steps >= session.inspect_at:
            self._inspect(session)

    def _inspect(self, session: Session) -> None:
        inspection, found = self.inspection, session.state.facts
        if not session.inspect_at:
            inspection.begin_anew()
        elif inspection.active:
            found.autocast = found.autocast or "off" * (not settings.has_compiled())  # A graph hides its own autocast.
        inspection.step_ended(session)
        began = time.perf_counter()
        self.memory.step_ended(session, next_is_inspected=inspection.active)
        session.stalled_since(began)  # The first snapshot of the device's memory makes torch import its compiler.
        session.inspect_at = max(1, inspection.due)
        if session.marker == OPTIMIZER:
            self._watch_modules(inspection.active)


def _first_parameter(optimizer: Any) -> Any:
    for group in optimizer.param_groups:
        for parameter in group["params"]:
            return parameter
    return None
