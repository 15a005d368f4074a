"""Records a window with torch.profiler."""

from __future__ import annotations

import contextlib
import sys
from typing import Any, Iterator

from . import dormant_driver, facts, kineto_thread, unseen
from .originals import open, os, thread, time
from .recorders import Recorder, Unavailable
from .schema import SHAPES, PlannedWindow

TEARDOWN = "TEARDOWN_CUPTI"
TEARDOWN_WAIT, TEARDOWN_PATIENCE = 2.0, 60.0  # How long the job is held up for it, and how long our variable stays.
_SILENT = "6"
_TORCHS_THREAD = thread.get_ident()
_STOPPING = thread.allocate_lock()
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


def _launches_graphs(trace: str) -> bool:
    """Libraries such as Warp and TensorRT make their CUDA graphs without torch."""
    with open(trace, "rb") as file:
        blocks = iter(lambda: file.read(1 << 18) + file.readline(), b"")
        return any(b"GraphLaunch" in block for block in blocks)


class Kineto(Recorder):
    """Thread-local on purpose: with profile_all_threads, a stop crashes while any other thread is in an operator."""

    grows_in_the_job = True
    profile: Any = None
    span: Any = None
    has_started = False
    new_threads: frozenset[str] = frozenset()  # Those of the first start. Kineto's own is among them.
    thread_is_stopped = False
    torn_down_at = 0.0
    # While CUPTI is being torn down: the job's own value of the variable, and the threads that still read ours.
    teardown: tuple[str | None, set[str]] | None = None

    def would_start_a_driver(self) -> bool:
        return dormant_driver.would_be_started(self.torch)

    def start(self, window: PlannedWindow, name: str, rank: int) -> None:
        profiler = self.torch.profiler  # Looked up late, because Gaudi's bridge replaces its classes.
        activities = [profiler.ProfilerActivity.CPU]
        kind = facts.accelerator(self.torch)
        if kind and window.kind != SHAPES:  # Shapes need no device events. Kineto may attach CUPTI even so.
            activities.append(getattr(profiler.ProfilerActivity, kind.upper()))
        self.cupti = kind == "cuda" and bool(self.torch.version.cuda)
        if self.torn_down_at and self._has_graphs_before(12, 6):
            raise Unavailable("cuda-graphs")
        if not self.has_started and self._has_graphs_before(12, 0):  # The first start has hung or crashed there.
            raise Unavailable("cuda-11-graphs")
        self.finish_detaching()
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
        is_first, self.has_started, before = not self.has_started, True, _thread_ids()
        quiet = unseen.without_c_line(_COMPLAINT) if complains else contextlib.nullcontext()
        try:
            with unseen.deaf_new_threads(except_to=unseen.FAULTS), quiet:
                self.profile.start()
        finally:
            if is_first:
                self.new_threads = frozenset(_thread_ids() - before)

    def before_fork(self) -> None:
        # Never waited for: two threads may fork at once, and a signal's handler may fork too.
        if self.has_started and self.profile is None and _STOPPING.acquire(False):
            try:
                self.thread_is_stopped = self.thread_is_stopped or kineto_thread.stop(self.new_threads)
            finally:
                _STOPPING.release()

    def in_forked_child(self) -> None:
        # A profiler that is still on would crash among the exit handlers, and a child cannot safely stop it.
        if self.has_started and (self.profile is not None or not self.thread_is_stopped):
            kineto_thread.skip_exit_handlers()

    def may_capture_again(self) -> bool:
        """A capture without device events has left ROCm's next one without kernels. Gaudi's and XPU's are untried."""
        on_nvidia = facts.accelerator(self.torch) == "cuda" and bool(self.torch.version.cuda)
        return not self.uses_graphs and (on_nvidia or not facts.accelerator(self.torch))

    def _has_graphs_before(self, *cuda: int) -> bool:
        return self.cupti and self.uses_graphs and tuple(map(int, self.torch.version.cuda.split("."))) < cuda

    def mark(self, text: str) -> None:
        if self.torch.jit.is_tracing():  # It would become a part of the job's graph.
            return
        with unseen.no_modes(self.torch), self.torch.autograd.profiler.record_function(text):
            pass

    def mark_step(self, number: int | None) -> None:
        span, self.span = self.span, None
        with unseen.no_modes(self.torch):
            if span is not None:
                span.__exit__(None, None, None)
            if number is not None:
                self.span = self.torch.autograd.profiler.record_function(f"ProfilerStep#{number}")
                self.span.__enter__()

    def stop(self, path: str | None, synchronise: bool, detach: bool) -> None:
        profile, self.profile = self.profile, None
        try:
            with self._teardown_choice(detach):
                self._stop(profile, synchronise)
            if path:
                os.stat(os.path.dirname(path))  # Kineto would complain of a missing folder on the job's stderr.
                profile.export_chrome_trace(path)  # Plain JSON: compressing here would stall the job 15 times as long.
                self.uses_graphs = self.uses_graphs or (self.cupti and _launches_graphs(path))
        finally:
            self._force_off()
            profile.profiler = None  # `profile` is in a reference cycle, which would keep all events alive.
        self.finish_detaching()

    def detach(self) -> None:
        """Kineto tears CUPTI down only at the end of a capture, so this makes an empty one."""
        self.slows_the_job = False
        if not self.uses_graphs:
            self.start(PlannedWindow(SHAPES, 0, 0, 0), "", 0)
            self.stop(None, synchronise=True, detach=True)

    def finish_detaching(self) -> None:
        """A teardown happens in the next CUDA call of any thread, and until then a capture gets no device events."""
        deadline = time.monotonic() + TEARDOWN_WAIT
        while self.teardown is not None and time.monotonic() < deadline and not facts.is_capturing_graph(self.torch):
            facts.device_comes_to_rest(self.torch, 0)  # Only for the call's sake.
            time.sleep(0.002)
            self.restore_environment(at_once=False)

    def _stop(self, profile: Any, synchronise: bool) -> None:
        if synchronise:
            try:
                with facts.on_own_device(self.torch):
                    profile.stop()
                return
            except Exception:  # The device has failed, or its allocator cannot say which one is in use.
                if not self.torch.autograd._profiler_enabled():
                    raise
        if facts.accelerator(self.torch) in ("cuda", "xpu"):
            profile.profiler.use_device, profile.profiler.use_cuda = None, False  # These only make stop() synchronise.
        profile.stop()

    def _force_off(self) -> None:
        """A profiler that is left on crashes the process when it exits."""
        autograd = self.torch.autograd
        if autograd._profiler_enabled():
            autograd._disable_profiler()
            getattr(autograd.profiler, "_run_on_profiler_stop", bool)()

    @contextlib.contextmanager
    def _teardown_choice(self, detach: bool) -> Iterator[None]:
        """Without a teardown, CUPTI keeps slowing the job by 10 to 20% after the window.

        A job with CUDA graphs bears that: after a teardown, its next replay has failed, even under CUDA 13.

        The teardown is a thread that waits for the next CUDA call, and then reads the variable again.
        Up to torch 2.1 only the variable's presence counts, so to refuse it we remove it.
        """
        if not self.cupti:
            yield
            return
        possible = not (self.teardown_refused or self.uses_graphs)
        wanted, self.slows_the_job = possible and detach, possible and not detach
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
