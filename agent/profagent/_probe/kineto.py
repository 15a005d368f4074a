"""Records a window with torch.profiler."""

from __future__ import annotations

import contextlib
import sys
from typing import Any, Iterator

from . import facts, unseen
from .originals import os, thread, time
from .recorders import Recorder, Unavailable
from .schema import SHAPES, PlannedWindow

TEARDOWN = "TEARDOWN_CUPTI"
TEARDOWN_PATIENCE = 60.0
_SILENT = "6"
_TORCHS_THREAD = thread.get_ident()
_COMPLAINT = b"ERROR: External init callback must run in same thread"


def _set_variable(name: str, value: str | None) -> None:
    if value is None:
        os.environ.pop(name, None)
    elif os.environ.get(name) != value:
        os.environ[name] = value


@contextlib.contextmanager
def _restoring(*names: str) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in names}
    try:
        yield
    finally:
        for name, value in before.items():
            _set_variable(name, value)


def _thread_ids() -> set[str]:
    return set(os.listdir("/proc/self/task"))


class Kineto(Recorder):
    """Thread-local on purpose: with profile_all_threads, a stop crashes while any other thread is in an operator."""

    grows_in_the_job = True
    span: Any = None
    has_started = False
    torn_down_at = 0.0
    # While CUPTI is being torn down: the job's own value of the variable, and the threads that still read ours.
    teardown: tuple[str | None, set[str]] | None = None

    def start(self, window: PlannedWindow, name: str, rank: int) -> None:
        profiler = self.torch.profiler  # Looked up late, because Gaudi's bridge replaces its classes.
        activities = [profiler.ProfilerActivity.CPU]
        kind = facts.accelerator(self.torch)
        if kind and window.kind != SHAPES:  # Shapes need no device events. Kineto may attach CUPTI even so.
            activities.append(getattr(profiler.ProfilerActivity, kind.upper()))
        self.cupti = kind == "cuda" and bool(self.torch.version.cuda)
        if self.torn_down_at:
            if self._graphs_forbid_teardown():
                raise Unavailable("cuda-graphs")
            time.sleep(max(0.0, self.torn_down_at + 1 - time.monotonic()))  # Back-to-back captures have crashed.
        self.restore_environment(at_once=True)
        # Kineto reads its log level at the first start. torch sets the other two where Inductor uses CUDA graphs.
        with _restoring("KINETO_LOG_LEVEL", TEARDOWN, "DISABLE_CUPTI_LAZY_REINIT"):
            os.environ["KINETO_LOG_LEVEL"] = _SILENT
            self.profile = profiler.profile(
                activities=activities,
                record_shapes=window.shapes,
                with_stack=window.stack and sys.getprofile() is None,  # It would end the job's own cProfile.
                profile_memory=window.memory,
            )
            try:
                self._start()
            except Exception:
                self._force_off()
                raise
            self.teardown_refused = os.environ.get(TEARDOWN, "1") != "1"

    def _start(self) -> None:
        """The first start makes Kineto's thread. It complains, at any log level, if another thread loaded torch."""
        complains = not self.has_started and thread.get_ident() != _TORCHS_THREAD
        self.has_started = True
        quiet = unseen.without_c_line(_COMPLAINT) if complains else contextlib.nullcontext()
        with unseen.deaf_new_threads(except_to=unseen.FAULTS), quiet:
            self.profile.start()

    def may_capture_again(self) -> bool:
        """A capture without device events has left ROCm's next one without kernels. Gaudi's and XPU's are untried."""
        on_nvidia = facts.accelerator(self.torch) == "cuda" and bool(self.torch.version.cuda)
        return not self.uses_graphs and (on_nvidia or not facts.accelerator(self.torch))

    def _graphs_forbid_teardown(self) -> bool:
        return self.uses_graphs and [int(part) for part in self.torch.version.cuda.split(".")] < [12, 6]

    def mark_step(self, number: int | None) -> None:
        span, self.span = self.span, None
        with unseen.no_modes(self.torch):
            if span is not None:
                span.__exit__(None, None, None)
            if number is not None:
                self.span = self.torch.autograd.profiler.record_function(f"ProfilerStep#{number}")
                self.span.__enter__()

    def stop(self, path: str | None, dying: bool) -> None:
        profile, self.profile = self.profile, None
        try:
            with self._teardown_choice(dying):
                self._stop(profile, wait_for_device=not dying)
            if path:
                os.stat(os.path.dirname(path))  # Kineto would complain of a missing folder on the job's stderr.
                profile.export_chrome_trace(path)  # Plain JSON: compressing here would stall the job 15 times as long.
        finally:
            self._force_off()
            profile.profiler = None  # `profile` is in a reference cycle, which would keep all events alive.

    def _stop(self, profile: Any, wait_for_device: bool) -> None:
        if wait_for_device:
            try:
                with facts.on_own_device(self.torch):
                    profile.stop()
                return
            except Exception:  # The device has failed, or its allocator cannot say which one is in use.
                if not self.torch.autograd._profiler_enabled():
                    raise
        if self.cupti:
            profile.profiler.use_device, profile.profiler.use_cuda = None, False  # These only make stop() synchronise.
        profile.stop()

    def _force_off(self) -> None:
        """A profiler that is left on crashes the process when it exits."""
        autograd = self.torch.autograd
        if autograd._profiler_enabled():
            autograd._disable_profiler()
            getattr(autograd.profiler, "_run_on_profiler_stop", bool)()

    @contextlib.contextmanager
    def _teardown_choice(self, dying: bool) -> Iterator[None]:
        """Without a teardown, CUPTI keeps slowing the job by 10 to 20% after the window.

        The teardown is a thread that waits for the next CUDA call, which a dying rank never makes, and then reads the
        variable again. Up to torch 2.1 only the variable's presence counts, so to refuse it we remove it.
        """
        if not self.cupti:
            yield
            return
        wanted = not (dying or self.teardown_refused or self._graphs_forbid_teardown())
        job_value, threads = os.environ.get(TEARDOWN), _thread_ids()
        _set_variable(TEARDOWN, "1" if wanted else None)
        try:
            yield
        finally:
            self.torn_down_at = time.monotonic() if wanted else self.torn_down_at
            self.teardown = job_value, _thread_ids() - threads
            self.restore_environment(at_once=not wanted)

    def restore_environment(self, at_once: bool) -> None:
        teardown = self.teardown
        if teardown is not None:
            job_value, readers = teardown
            if at_once or not readers & _thread_ids() or time.monotonic() - self.torn_down_at > TEARDOWN_PATIENCE:
                self.teardown = None
                _set_variable(TEARDOWN, job_value)
