"""Opens and closes one process's recording windows."""

from __future__ import annotations

import signal
from dataclasses import replace
from typing import Any, Callable

from . import facts, schema, unseen
from .accumulation import MOST_RECORDED, PASS_MARK, STEP_MARK, PartialWindow, Passes
from .allowance import Allowance
from .imports import NotFromTheJob
from .loop_marks import LoopMarks
from .originals import os, thread, time
from .patches import PROFILER
from .recorders import CudaProfiler, DlProf, Nvtx, Recorder, Unavailable
from .schema import Plan, PlannedWindow, WindowState
from .signals import JobSignals, SignalWatch
from .state_file import StateFile, has_room
from .threads import MainThreadCall, WorkerThreadWatch, on_main_thread
from .torch_profiler import Kineto

HANDOVER_SECONDS = 3.0
NEARLY_FULL = 0.9
REST_SECONDS = 2.0  # The longest wait for the device's queue in mid-step.
ENOUGH_STEPS = 4  # To compare ranks by. Where fewer fit, micro-batches are recorded.
NEAR_STEPS, NEAR_SECONDS = 4, 1.0  # CUPTI is not torn down so shortly before another window.
RECORDERS = {"kineto": Kineto, "nvtx": Nvtx, "cuda-profiler": CudaProfiler, "dlprof": DlProf}


class Windows:
    def __init__(
        self, torch: Any, plan: Plan, file: StateFile, signals: JobSignals, on_term: Callable[[], None]
    ) -> None:
        self.torch, self.plan, self.file, self.state = torch, plan, file, file.state
        self.signals, self.shield = signals, signals.shield
        self.on_term = self.shield(on_term)
        self.allowance = Allowance(torch, plan, file.running_processes)
        self.current: WindowState | None = None
        self.passes, self.loops = Passes(), LoopMarks(self.shield)
        self.partial: PartialWindow | None = None  # One that is open, or that waits for a step's last micro-batch.
        self.step_seconds = 0.0  # In the latest window.
        self.holds_tensors = False  # The latest window records shapes.
        self.owner = 0  # The thread that opened it.
        self.deadline = 0.0
        self.wake_watcher: Callable[[], None] = lambda: None
        self.switching = False
        self.close_requested = ""
        self.signal_watch: SignalWatch | None = None
        self.watch: SignalWatch | WorkerThreadWatch | None = None
        self.close_if_requested = self.shield(self._close_if_requested)
        self.main_thread = MainThreadCall(self.close_if_requested)
        self.recorder: Recorder | None = None
        try:
            if plan.recorder != "kineto" and not os.environ.get("PROFAGENT_TOOL"):
                raise Unavailable("not-wrapped")
            self.recorder = RECORDERS[plan.recorder](torch)
        except Unavailable as reason:
            self.stand_down(str(reason))

    def stand_down(self, reason: str) -> None:
        """No window opens from now on."""
        self.state.stood_down = self.state.stood_down or reason

    @property
    def ours_is_calling(self) -> bool:
        return self.switching and self.owner == thread.get_ident()

    @property
    def needs_every_step(self) -> bool:
        return self.current is not None or self.partial is not None or self._must_detach()

    def _must_detach(self) -> bool:
        return self.recorder is not None and self.recorder.slows_the_job and self.state.stood_down != schema.GAVE_WAY

    def is_safe_moment(self) -> bool:
        """Not during graph capture, and not inside backward, which restores the thread's old profiler state."""
        return not (facts.is_in_backward(self.torch) or facts.is_capturing_graph(self.torch))

    def _may_open(self, wanted: PlannedWindow, recorder: Recorder) -> bool:
        state = self.state
        if wanted.first and facts.is_capturing_graph(self.torch):
            state.due_in_graph = True
        if state.stood_down or not self.is_safe_moment():
            return False
        if wanted.ranks is not None and not any(low <= state.rank <= high for low, high in wanted.ranks):
            return False
        if recorder.would_start_a_driver():
            state.not_opened = schema.DRIVER
            return False
        self.file.write()
        if not has_room(self.file.folder, self.plan.room):
            state.no_room = True
            return False
        on_device = bool(facts.accelerator(self.torch)) and wanted.kind != schema.SHAPES
        refusal = recorder.grows_in_the_job and self.allowance.refusal(wanted, on_device)
        state.not_opened = refusal or state.not_opened
        return not refusal

    def _may_record_shapes(self, wanted: PlannedWindow, recorder: Recorder) -> bool:
        """Only after a window that recorded a step. A refusal here is no reason for `status` to give."""
        state = self.state
        closed = state.windows[-1].closed if state.windows and state.windows[-1].done else ""
        if closed not in (schema.ALL_STEPS, schema.SIZE, schema.TIME) or not recorder.may_capture_again():
            return False
        if state.facts.peak_device_bytes > NEARLY_FULL * state.facts.device_bytes > 0:
            return False  # While shapes are recorded, torch copies some tensors that it would otherwise reuse.
        reasons = state.no_room, state.not_opened, state.due_in_graph
        allowed = self._may_open(wanted, recorder)
        state.no_room, state.not_opened, state.due_in_graph = reasons
        return allowed and self.allowance.passes_that_fit(self.passes.most) >= 1

    def open(self, wanted: PlannedWindow, name: str) -> None:
        facts.note_identity(self.torch, self.state)
        recorder, self.partial = self.recorder, None
        if recorder is None or not self._is_allowed(wanted, recorder):
            return
        micro_batches = self.passes.micro_batches(wanted.first - 1) if wanted.first > 1 else 1
        may_divide = recorder.grows_in_the_job and micro_batches > 1
        needed = micro_batches * min(wanted.steps, ENOUGH_STEPS)
        if may_divide and self.allowance.passes_that_fit(self.passes.most) < needed:
            self.partial = PartialWindow(wanted, name, micro_batches)
        else:
            self._start(recorder, wanted, name)

    def _is_allowed(self, wanted: PlannedWindow, recorder: Recorder) -> bool:
        return (self._may_record_shapes if wanted.kind == schema.SHAPES else self._may_open)(wanted, recorder)

    def _start(self, recorder: Recorder, wanted: PlannedWindow, name: str) -> None:
        window = WindowState(name, wanted.kind, time.time(), first=wanted.first, steps=wanted.steps)
        self.owner, self.close_requested = thread.get_ident(), ""
        try:
            self._switch(recorder.start, wanted, name, self.state.rank)
        except Unavailable as reason:
            self.stand_down(str(reason))
            return
        self.deadline = time.monotonic() + wanted.seconds
        self.current, self.holds_tensors = window, wanted.shapes
        if wanted.kind == schema.SHAPES:
            self.state.shapes = window
        else:
            self.state.windows.append(window)
        if on_main_thread():
            self.signal_watch = self.signal_watch or SignalWatch(self.signals, self.close_if_requested, self.on_term)
            self.watch = self.signal_watch
            self.signal_watch.install()
        else:
            self.watch = WorkerThreadWatch(
                self.shield.uncompiled(self._at_worker_call), self.shield(lambda: self.close(schema.THREAD_ENDED))
            )
        self.file.write()
        if recorder.grows_in_the_job:
            self.allowance.opened(wanted)
            self.wake_watcher()
        if window.first:
            recorder.mark_step(window.first)
        if wanted.kind == schema.SHAPES:
            self.loops.start(recorder.mark)

    def _at_worker_call(self, *_: Any) -> None:
        if self.close_requested:
            self.close_if_requested()

    def _switch(self, action: Callable[..., Any], *args: Any) -> Any:
        began = time.perf_counter()
        self.switching = True
        try:
            self.signals.patcher.reached(PROFILER)
            with unseen.no_warnings(), NotFromTheJob():
                return action(*args)
        finally:
            self.switching = False
            self.state.stalled += time.perf_counter() - began

    def step_ended(self, number: int, next_window: int) -> None:
        """`next_window` is the first step of the next one that is planned."""
        window, partial, recorder = self.current, self.partial, self.recorder
        if recorder is None:
            return
        if window is not None and self.owner == thread.get_ident():
            if partial is not None:
                self._step_ended_in_part(recorder, window, partial)
            else:
                self._whole_step_ended(window)
            self.step_seconds = (time.time() - window.opened) / max(1, window.done)
            if not self.close_requested and partial is None:
                recorder.mark_step(number + 1)
            elif self._may_close():
                self.close(self.close_requested, at_step_end=True, detach=not self._is_near(next_window - number))
        elif window is None and partial is not None:
            # This step had fewer micro-batches than the one before.
            self.partial, left = None, partial.wanted.first + partial.wanted.steps - 1 - number
            if left > 0:
                self.open(replace(partial.wanted, first=number + 1, steps=left), partial.name)
        elif window is None and self._may_detach_now(next_window - number):
            self.owner = thread.get_ident()
            self._switch(recorder.detach)

    def _may_detach_now(self, steps_to_next_window: int) -> bool:
        return self._must_detach() and not self._is_near(steps_to_next_window) and self.is_safe_moment()

    def _is_near(self, steps: int) -> bool:
        return steps <= NEAR_STEPS or 0 < steps * self.step_seconds < NEAR_SECONDS

    def _whole_step_ended(self, window: WindowState) -> None:
        window.done += 1
        if window.done >= window.steps:
            self.close_requested = schema.ALL_STEPS
        self.close_requested = self.close_requested or self.allowance.exceeded_by_next_step()

    def _step_ended_in_part(self, recorder: Recorder, window: WindowState, partial: PartialWindow) -> None:
        if partial.step_ended:  # The next step was shorter than foreseen.
            self.close_requested = self.close_requested or self.allowance.tighter_bound()
            return
        partial.step_ended = True
        recorder.mark(f"{STEP_MARK}{self.passes.count}")
        if window.kind == schema.SHAPES:
            window.done, self.close_requested = 1, schema.ALL_STEPS
        elif self.state.world <= 1:  # Among ranks, the last micro-batch can hold the whole step's exchange.
            window.done = 1
        self.close_requested = self.close_requested or partial.full

    def before_backward(self) -> None:
        reached = self.allowance.exceeded_by_backward()
        if reached and self.owner == thread.get_ident():
            self.close_requested = self.close_requested or reached
            self._close_if_requested()

    def after_backward(self, step: int) -> None:
        self.passes.add(step, self.allowance.backward_ended())
        window, partial, recorder = self.current, self.partial, self.recorder
        if partial is not None and recorder is not None:
            if window is None and self.passes.count == partial.micro_batches - 1:
                self._open_in_mid_step(recorder, partial, step)
            elif window is not None and self.owner == thread.get_ident():
                self._micro_batch_ended(recorder, window, partial)
        self._close_if_requested()

    def _open_in_mid_step(self, recorder: Recorder, partial: PartialWindow, step: int) -> None:
        self.partial = None
        if step == partial.wanted.first and self._is_allowed(partial.wanted, recorder):
            self._rest()  # Kernels from before the window would not be recorded, so the device would seem idle.
            self._start(recorder, partial.wanted, partial.name)
            self.partial = partial if self.current is not None else None

    def _micro_batch_ended(self, recorder: Recorder, window: WindowState, partial: PartialWindow) -> None:
        recorder.mark(PASS_MARK)
        partial.recorded, partial.full = partial.recorded + 1, self.allowance.exceeded_by_next_step()
        if partial.step_ended:
            window.done = 1
            if partial.full or partial.recorded >= min(partial.micro_batches, MOST_RECORDED):
                self.close_requested = self.close_requested or self.allowance.tighter_bound()

    def _rest(self) -> bool:
        self.owner = thread.get_ident()
        return bool(self._switch(facts.device_comes_to_rest, self.torch, REST_SECONDS))

    def _may_close(self) -> bool:
        mine = self.close_requested and self.owner == thread.get_ident()
        return bool(mine and self.current is not None and not self.switching and self.is_safe_moment())

    def _close_if_requested(self, *_: Any) -> None:
        window, why = self.current, self.close_requested
        if window is not None and self._may_close():
            # These windows always end in mid-step. Without a rest, they would lack the kernels that are still queued.
            is_over = (not window.first or self.partial) and why in (schema.TIME, schema.SIZE, schema.MEMORY)
            rests = is_over and self._rest()
            self.close(why, detach=bool(rests) and not window.first)  # Without steps, no better moment will come.

    def request_close(self, why: str) -> None:
        self.close_requested = self.close_requested or why
        if isinstance(self.watch, SignalWatch):
            self.main_thread.request()

    def close(self, why: str, at_step_end: bool = False, detach: bool = False) -> None:
        """From any thread."""
        window, recorder = self.current, self.recorder
        if window is None:
            self.partial = None
        if window is None or recorder is None or self.ours_is_calling:
            return
        if self.owner != thread.get_ident():
            self._wait_for_owner(why)
            return
        if self.close_requested == schema.DISCARDED or (window.kind == schema.SHAPES and why != schema.ALL_STEPS):
            why = schema.DISCARDED
        began = time.perf_counter()
        try:
            self._switch(self._stop, recorder, window, why, at_step_end, detach)
        finally:
            watch, self.watch = self.watch, None
            self.current = self.partial = None
            if watch:
                watch.remove()
            self.allowance.closed(time.perf_counter() - began)
            self.file.write()

    def _stop(self, recorder: Recorder, window: WindowState, why: str, at_step_end: bool, detach: bool) -> None:
        try:
            self.loops.stop() if why == schema.DISCARDED else self.loops.finish()
            recorder.mark_step(None)
        finally:
            path = None if why == schema.DISCARDED else self.file.trace_path(window.name)
            recorder.stop(path, at_step_end, detach)
            window.closed = why
        facts.note_process(self.torch, self.state)

    def _wait_for_owner(self, why: str) -> None:
        self.request_close(why)
        began = time.monotonic()
        while self.current is not None and (self.switching or time.monotonic() - began < HANDOVER_SECONDS):
            time.sleep(0.05)
            watch = self.watch
            if isinstance(watch, SignalWatch) and not self.switching and watch.holds(signal.SIGURG):
                signal.pthread_kill(self.owner, signal.SIGURG)

    def restore_environment(self, at_once: bool) -> None:
        if self.recorder is not None and not self.switching:
            self.recorder.restore_environment(at_once)

    def give_way(self) -> None:
        """The script starts a profiler of its own. Two at once crash the process."""
        self.close(schema.GAVE_WAY)
        self.stand_down(schema.GAVE_WAY)
        self.loops.stop()
        self.current = None  # If its thread never answered, stopping it later would crash too.
        if self.recorder is not None:
            self.recorder.finish_detaching()
        self.restore_environment(at_once=True)

    def before_graph_capture(self) -> None:
        if self.recorder is not None:
            self.recorder.uses_graphs = True
            self.close(schema.GRAPH_CAPTURE)
            self.recorder.finish_detaching()

    def before_fork(self) -> None:
        """A process without steps that forks may be about to start its ranks, which need a profiler of their own."""
        if self.current is not None and not self.current.first and self.owner == thread.get_ident():
            self.close(schema.DISCARDED)
        if self.recorder is not None and not self.switching:
            self.recorder.before_fork()

    def forget_after_fork(self) -> None:
        if self.recorder is not None:
            self.recorder.in_forked_child()
        self.loops.stop()
        self.restore_environment(at_once=True)
        if self.current is not None:
            # The inherited profiler would fill this child's memory with events that nobody reads.
            getattr(self.torch.autograd, "_enable_record_function", bool)(False)
            self.current = None
        if self.signal_watch is not None:
            self.signal_watch.saving = False
            self.signal_watch.remove()
