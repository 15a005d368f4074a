"""Opens and closes one process's recording windows."""

from __future__ import annotations

import ctypes
import signal
from typing import Any, Callable

from . import facts, schema, unseen
from .allowance import Allowance
from .kineto import Kineto
from .originals import os, thread, time
from .recorders import CudaProfiler, DlProf, Nvtx, Recorder, Unavailable
from .schema import Plan, PlannedWindow, Window
from .signals import JobSignals, SignalWatch
from .state_file import StateFile, has_room
from .threads import MainThreadCall, WorkerThreadWatch, on_main_thread

HANDOVER_SECONDS = 3.0
NEARLY_FULL = 0.9
RECORDERS = {"kineto": Kineto, "nvtx": Nvtx, "cuda-profiler": CudaProfiler, "dlprof": DlProf}


def _skip_exit_handlers() -> None:
    """For a child forked after a window: at exit, Kineto's destructor would wait for ever for its lost thread.

    Handlers run last in, first out, so these two flush C's streams and leave with the exit code before it.
    """
    libc = ctypes.CDLL(None)
    libc.on_exit(libc._exit, None)
    libc["__cxa_atexit"](libc.fflush, None, None)


class Windows:
    def __init__(
        self, torch: Any, plan: Plan, file: StateFile, signals: JobSignals, on_term: Callable[[], None]
    ) -> None:
        self.torch, self.plan, self.file, self.state = torch, plan, file, file.state
        self.signals, self.shield = signals, signals.shield
        self.on_term = self.shield(on_term)
        self.allowance = Allowance(torch, plan, file.running_processes)
        self.current: Window | None = None
        self.holds_tensors = False  # The latest window records shapes.
        self.owner = 0  # The thread that opened it.
        self.deadline = 0.0
        self.opening = thread.allocate_lock()  # The watcher sleeps on it, so that it looks at a new window at once.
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
        self.file.write()
        if not has_room(self.file.folder, self.plan.room):
            state.no_room = True
            return False
        refusal = recorder.grows_in_the_job and self.allowance.refusal(wanted, bool(facts.accelerator(self.torch)))
        state.not_opened = refusal or state.not_opened
        return not refusal

    def _may_record_shapes(self, wanted: PlannedWindow, recorder: Recorder) -> bool:
        """Only after a window that met no bound. A refusal here is no reason for `status` to give."""
        state = self.state
        if not state.windows or state.windows[-1].closed != schema.ALL_STEPS or not recorder.may_capture_again():
            return False
        if state.facts.peak_device_bytes > NEARLY_FULL * state.facts.device_bytes > 0:
            return False  # While shapes are recorded, torch copies some tensors that it would otherwise reuse.
        reasons = state.no_room, state.not_opened, state.due_in_graph
        allowed = self._may_open(wanted, recorder)
        state.no_room, state.not_opened, state.due_in_graph = reasons
        return allowed

    def open(self, wanted: PlannedWindow, name: str) -> None:
        facts.note_identity(self.torch, self.state)
        recorder, for_shapes = self.recorder, wanted.kind == schema.SHAPES
        if recorder is None or not (self._may_record_shapes if for_shapes else self._may_open)(wanted, recorder):
            return
        window = Window(name, wanted.kind, time.time(), first=wanted.first, steps=wanted.steps)
        self.owner, self.close_requested = thread.get_ident(), ""
        try:
            self._switch(recorder.start, wanted, name, self.state.rank)
        except Unavailable as reason:
            self.stand_down(str(reason))
            return
        self.deadline = time.monotonic() + wanted.seconds
        self.current, self.holds_tensors = window, wanted.shapes
        if for_shapes:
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
            if self.opening.locked():
                self.opening.release()
        if window.first:
            recorder.mark_step(window.first)

    def _at_worker_call(self, *_: Any) -> None:
        if self.close_requested:
            self.close_if_requested()

    def _switch(self, action: Callable[..., None], *args: Any) -> None:
        began = time.perf_counter()
        self.switching = True
        try:
            with unseen.no_warnings():
                action(*args)
        finally:
            self.switching = False
            self.state.stalled += time.perf_counter() - began

    def step_ended(self, number: int) -> None:
        window = self.current
        if window is None or self.recorder is None or self.owner != thread.get_ident():
            return
        window.done += 1
        if window.done >= window.steps:
            self.close_requested = schema.ALL_STEPS
        self.close_requested = self.close_requested or self.allowance.exceeded_by_next_step()
        if self.close_requested:
            self._close_if_requested()
        else:
            self.recorder.mark_step(number + 1)

    def before_backward(self) -> None:
        reached = self.allowance.exceeded_by_backward()
        if reached and self.owner == thread.get_ident():
            self.close_requested = self.close_requested or reached
            self._close_if_requested()

    def after_backward(self) -> None:
        self.allowance.backward_ended()
        self._close_if_requested()

    def _close_if_requested(self, *_: Any) -> None:
        mine = self.close_requested and self.owner == thread.get_ident()
        if mine and self.current is not None and not self.switching and self.is_safe_moment():
            self.close(self.close_requested)

    def request_close(self, why: str) -> None:
        self.close_requested = self.close_requested or why
        if isinstance(self.watch, SignalWatch):
            self.main_thread.request()

    def close(self, why: str) -> None:
        """From any thread."""
        window, recorder = self.current, self.recorder
        if window is None or recorder is None or self.ours_is_calling:
            return
        if self.owner != thread.get_ident():
            self._wait_for_owner(why)
            return
        if self.close_requested == schema.DISCARDED or (window.kind == schema.SHAPES and why != schema.ALL_STEPS):
            why = schema.DISCARDED
        began = time.perf_counter()
        try:
            self._switch(self._stop, recorder, window, why)
        finally:
            watch, self.watch = self.watch, None
            self.current = None
            if watch:
                watch.remove()
            self.allowance.closed(time.perf_counter() - began)
            self.file.write()

    def _stop(self, recorder: Recorder, window: Window, why: str) -> None:
        try:
            recorder.mark_step(None)
        finally:
            path = None if why == schema.DISCARDED else self.file.trace_path(window.name)
            recorder.stop(path, dying=why in (schema.EXIT, schema.SIGTERM, schema.THREAD_ENDED))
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
        self.current = None  # If its thread never answered, stopping it later would crash too.
        self.restore_environment(at_once=True)

    def before_fork(self) -> None:
        """A process without steps that forks may be about to start its ranks, which need a profiler of their own."""
        if self.current is not None and not self.current.first and self.owner == thread.get_ident():
            self.close(schema.DISCARDED)

    def forget_after_fork(self) -> None:
        if self.owner:
            _skip_exit_handlers()
        self.restore_environment(at_once=True)
        if self.current is not None:
            # The inherited profiler would fill this child's memory with events that nobody reads.
            getattr(self.torch.autograd, "_enable_record_function", bool)(False)
            self.current = None
        if self.signal_watch is not None:
            self.signal_watch.saving = False
            self.signal_watch.remove()
