"""When the GPU finished each step, and whether it has work just now. Nothing here waits for it.

The host runs ahead of the GPU, so its own clock says little. Events are put into the job's stream as marks, and are
read once the device has passed them.
"""

from __future__ import annotations

import ctypes
from bisect import bisect_right
from collections import deque
from typing import Any, Callable

from . import facts
from .originals import os, thread, time
from .steplog import EndedStep

MOST_MARKS = 2048  # Twice what CUDA queues before it makes the host wait.
MOST_UNMARKED = 10_000
LEAST_SPACING = 0.004  # Shorter steps share a mark, which keeps its cost under 1%.
LEAST_LOADER_WAIT = 1e-4
CAPTURE_PATIENCE = 1.0
LEAST_MEMORY_SHARE = 0.1  # A second device that holds less than this, beside the first, is only touched.
_RELAXED, _NOT_READY = 2, 600  # From cuda.h.
_HAS_WORK = {0: False, _NOT_READY: True}
_PLAIN, _LOADED, _RESUMED = range(3)


class _Mark:
    def __init__(self, event: Any, role: int, waited: float, steps: list[EndedStep]) -> None:
        self.event, self.role, self.waited, self.steps = event, role, waited, steps
        self.made = self.not_before = time.perf_counter()


class _Driver:
    """NVIDIA's own calls, for what torch does not offer."""

    def __init__(self) -> None:
        self.quick = ctypes.PyDLL("libcuda.so.1", os.RTLD_NOLOAD)
        # A query can block behind a thread that is stuck in the driver, and must not hold the GIL meanwhile.
        self.without_gil = ctypes.CDLL("libcuda.so.1", os.RTLD_NOLOAD)
        self.this_thread = thread._local()

    def exchange_capture_mode(self, mode: int) -> int:
        """Unless a thread is relaxed, its queries break a graph that any other thread is capturing."""
        value = ctypes.c_int(mode)
        self.quick.cuThreadExchangeStreamCaptureMode(ctypes.byref(value))
        return value.value

    def context(self) -> ctypes.c_void_p:
        found = ctypes.c_void_p()
        self.quick.cuCtxGetCurrent(ctypes.byref(found))
        return found

    def has_work(self, context: ctypes.c_void_p, stream: int) -> bool | None:
        if not hasattr(self.this_thread, "is_ready"):
            self.exchange_capture_mode(_RELAXED)
            if self.without_gil.cuCtxSetCurrent(context):
                return None
            self.this_thread.is_ready = True
        return _HAS_WORK.get(self.without_gil.cuStreamQuery(ctypes.c_void_p(stream)))


def start(torch: Any, emit: Callable[[EndedStep], None]) -> DeviceClock | None:
    """None unless the job itself has made a context."""
    if not torch.cuda.is_initialized():
        return None
    try:
        held = [torch.cuda.memory_reserved(index) for index in range(torch.cuda.device_count())]
    except Exception:  # A pluggable allocator keeps no statistics.
        held = [torch._C._cuda_hasPrimaryContext(index) for index in range(torch.cuda.device_count())]
    if not any(held):
        return None
    is_alone = sum(each > LEAST_MEMORY_SHARE * max(held) for each in held) == 1
    return DeviceClock(torch, held.index(max(held)), is_alone, emit)


class DeviceClock:
    """Hands each step to `emit` once the device has finished it. After any error, steps keep the host's times."""

    def __init__(self, torch: Any, index: int, is_alone: bool, emit: Callable[[EndedStep], None]) -> None:
        self.torch, self.index, self.emit = torch, index, emit
        self.driver = _Driver() if torch.version.cuda else None
        # Where a process drives several devices, one that has no work may be waiting for another.
        self.tells_idleness = is_alone and self.driver is not None
        self.context: ctypes.c_void_p | None = None
        self.stream: int | None = None
        self.marking, self.asking = thread.allocate_lock(), thread.allocate_lock()
        self.failed = self.capturing = False
        self.spare: list[Any] = []
        self.pending: deque[_Mark] = deque()
        self.passed: _Mark | None = None
        self.unmarked: list[EndedStep] = []
        self.marked_at = self.usual_step = self.last_wait = 0.0
        self.elapsed = self.starved = 0.0  # On the device, since the end of the last step that it has finished.
        self.done = 0.0  # When the device reached `passed`, by the host's clock.
        self.step_done = 0.0  # Likewise, the end of a step. A last evaluation has marks too.
        self.history: deque[tuple[float, float]] = deque(maxlen=MOST_MARKS)  # When marks were made, and reached.
        # A forked child, or a Python that is ending, must not call CUDA to free the events.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))

    def step_ended(self, step: EndedStep) -> None:
        with self.marking:
            self.unmarked.append(step)
            self.failed = self.failed or len(self.unmarked) > MOST_UNMARKED
            covered = max(step.ended - self.marked_at, len(self.unmarked) * self.usual_step)
            if covered >= LEAST_SPACING or not self.usual_step or self.failed:
                self._try(self._mark_steps)

    def loader_called(self) -> None:
        if self.usual_step >= LEAST_SPACING or self.last_wait >= LEAST_LOADER_WAIT:
            self.mark()

    def loader_returned(self, waited: float) -> None:
        self.last_wait = waited
        if waited >= LEAST_LOADER_WAIT:
            self.mark(_LOADED, waited)

    def resumed(self) -> None:
        """After a stall of the probe's own, which is no part of any step."""
        self.mark(_RESUMED)

    def mark(self, role: int = _PLAIN, waited: float = 0.0) -> None:
        """One that finds the device idle also ties the device's clock to the host's."""
        with self.marking:
            self._try(self._record, role, waited, [])

    def finish(self, may_ask: bool) -> None:
        """Steps that the device has not finished are taken to be as long as the last one."""
        if self.marking.acquire(timeout=0.1):
            if may_ask:
                self._try(self._mark_steps)
            self._give_up(self.usual_step)
            self.marking.release()

    def capture_begins(self) -> None:
        self.capturing = True
        if self.asking.acquire(timeout=CAPTURE_PATIENCE):
            self.asking.release()

    def capture_ended(self) -> None:
        self.capturing = False

    def has_work(self) -> bool | None:
        """For the sampler's thread. None where it cannot be asked."""
        with self.asking:
            if self.failed or self.capturing or not self.driver or not self.context or self.stream is None:
                return None
            return self.driver.has_work(self.context, self.stream)

    def known_until(self) -> float:
        return float("inf") if self.failed else self.history[-1][0] if self.history else 0.0

    def idle_during(self, spans: list[tuple[float, float]]) -> float:
        """Of times in which the host launched nothing: what the work that was marked before them did not hide."""
        history = list(self.history)
        made = [at for at, _ in history]
        busy_until = [0.0, *(done for _, done in history)]
        return sum(max(0.0, end - max(start, busy_until[bisect_right(made, start)])) for start, end in spans)

    def _try(self, action: Callable[..., object], *args: Any) -> None:
        try:
            if not (self.failed or self.capturing or facts.is_capturing_graph(self.torch)):
                action(*args)
        except Exception:  # After an error on the device, every CUDA call raises.
            self.failed = True
        if self.failed:
            self._give_up(0.0)

    def _give_up(self, length: float) -> None:
        steps = [*(step for mark in self.pending for step in mark.steps), *self.unmarked]
        self.failed, self.unmarked = True, []
        for mark in self.pending:
            mark.steps = []
        for step in steps:
            self.emit(step._replace(wall=length, hidden=step.loader) if length else step)

    def _mark_steps(self) -> None:
        if self.unmarked and self._record(_PLAIN, 0.0, self.unmarked):
            self.unmarked, self.marked_at = [], time.perf_counter()
        mode = self.driver.exchange_capture_mode(_RELAXED) if self.driver else 0
        try:
            while self.pending and self._has_reached(self.pending[0]):
                self._read(self.pending[0])
                self.pending.popleft()
        finally:
            if self.driver:
                self.driver.exchange_capture_mode(mode)

    def _record(self, role: int, waited: float, steps: list[EndedStep]) -> bool:
        if len(self.pending) >= (MOST_MARKS if steps else MOST_MARKS // 2):
            return False
        cuda = self.torch.cuda
        stream = cuda.current_stream(self.index)  # Without the index, this would make a context on GPU 0.
        mark = _Mark(self.spare.pop() if self.spare else cuda.Event(enable_timing=True), role, waited, steps)
        mark.event.record(stream)
        self.pending.append(mark)
        if steps and self.driver and self.tells_idleness:
            if not self.context:
                with cuda.device(self.index):
                    stream.query()  # The runtime binds a context to a thread only when it needs one.
                    self.context = self.driver.context()
            # torch never destroys its own streams. A stream from outside, whose id is its handle, may be gone soon.
            handle = int(stream.cuda_stream)
            self.stream = None if handle and handle == getattr(stream, "stream_id", None) else handle
        return True

    @staticmethod
    def _has_reached(mark: _Mark) -> bool:
        asked = time.perf_counter()
        if mark.event.query():
            return True
        mark.not_before = asked
        return False

    def _read(self, mark: _Mark) -> None:
        before = self.passed
        elapsed = max(0.0, before.event.elapsed_time(mark.event) / 1000) if before else 0.0
        self.done = min(max(self.done + elapsed, mark.not_before), time.perf_counter())
        if mark.role == _RESUMED and self.history:
            self.history[-1] = self.history[-1][0], self.done
        else:
            self.elapsed += elapsed
        if mark.role == _LOADED:
            self.starved += min(elapsed, mark.waited)
        self.history.append((mark.made, self.done))
        self.passed = mark
        if before:
            self.spare.append(before.event)
        if mark.steps:
            self._emit(mark.steps, self.elapsed if before else None)

    def _emit(self, steps: list[EndedStep], elapsed: float | None) -> None:
        """Steps that share a mark divide its time as they did the host's."""
        on_host, waited = sum(step.wall for step in steps), sum(step.loader for step in steps)
        scale = elapsed / on_host if elapsed is not None and on_host else 1.0
        hidden = max(0.0, 1 - self.starved / waited) if waited and elapsed is not None else 0.0
        self.step_done, ended = self.done, self.done - on_host * scale
        for step in steps:
            ended += step.wall * scale
            self.emit(EndedStep(step.wall * scale, step.loader, step.loader * hidden, step.passes, ended))
        self.usual_step = (elapsed or 0.0) / len(steps)
        self.elapsed = self.starved = 0.0
