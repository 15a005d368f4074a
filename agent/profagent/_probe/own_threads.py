"""The probe's threads, made so that the job does not notice them.

They get none of its signals, run none of its finalizers, show in neither `threading` nor its profiler, and are gone
while it forks and when it ends.
"""

from __future__ import annotations

import atexit
import ctypes
import gc
import sys
from collections import deque
from functools import partial
from itertools import chain
from typing import Any, Callable

from . import atomic
from .originals import os, thread, time
from .threads import MainThreadCall, on_main_thread
from .unseen import deaf_new_threads

STOP_PATIENCE = 2.0
_api = ctypes.PyDLL(None)
_all: list[OwnThread] = []


class _ThreadState(ctypes.c_void_p):
    """ctypes passes a subclass on as it is, and would make an int of a plain pointer."""


def in_main_interpreter() -> bool:
    if not hasattr(_api, "PyInterpreterState_Get"):  # Before Python 3.9.
        return True
    _api.PyInterpreterState_Get.restype = _api.PyInterpreterState_Main.restype = ctypes.c_void_p
    return bool(_api.PyInterpreterState_Get() == _api.PyInterpreterState_Main())


def _hidden_from_profilers() -> atomic.Links:
    """From Python 3.12 cProfile hears all threads, and would take our calls for the job's."""
    if sys.version_info < (3, 12):
        return ()
    _api.PyThreadState_Get.restype, _api.PyThreadState_EnterTracing.restype = _ThreadState, None
    return map(_api.PyThreadState_EnterTracing, atomic.call(_api.PyThreadState_Get))


class OwnThread:
    """Runs `work` until that returns, which it must do once `stopping` is set. After a fork it is called anew."""

    def __init__(self, work: Callable[[], None]) -> None:
        self.work = work
        self.stopping = self.is_over = False
        self.running, self.alarm = thread.allocate_lock(), thread.allocate_lock()
        self.alarm.acquire()
        self.ident, self.in_proc = 0, ""
        _all.append(self)

    def start(self) -> None:
        if self.is_over or not self.running.acquire(False):
            return
        self.stopping = False
        self.alarm.acquire(False)
        life = chain(
            atomic.hold_collections(),
            _hidden_from_profilers(),
            atomic.call(self.run),
            atomic.allow_collections(),
            atomic.call(self.running.release),
        )
        try:
            with deaf_new_threads():
                thread.start_new_thread(deque(maxlen=0).extend, (life,))
        except RuntimeError:  # The job is at its limit of threads, or is ending.
            self.running.release()

    def run(self) -> None:
        try:
            self.ident = thread.get_ident()
            self.in_proc = self._folder_in_proc()
            self.work()
            self.is_over = self.is_over or not self.stopping
        except BaseException:
            self.is_over = True

    @staticmethod
    def _folder_in_proc() -> str:
        try:
            return "/proc/" + os.readlink("/proc/thread-self")
        except OSError:
            return ""

    def sleep(self, seconds: float) -> bool:
        """From the thread itself. True if it was woken before the time."""
        woken: list[bool] = []
        atomic.run(self.sleeping(seconds, woken))
        return woken[0]

    def sleeping(self, seconds: float, woken: list[bool]) -> atomic.Links:
        wait = map(woken.append, atomic.call(self.alarm.acquire, True, max(0.0, seconds)))
        return chain(atomic.allow_collections(), wait, atomic.hold_collections())

    def wake(self) -> None:
        try:
            self.alarm.release()
        except RuntimeError:  # It has been woken already.
            pass

    def pause(self) -> bool:
        """Waits until the system no longer counts the thread. False if it is stuck, or is the caller."""
        self.stopping = True
        if not self.running.locked():
            return True
        self.wake()
        deadline = time.monotonic() + STOP_PATIENCE
        if self.ident == thread.get_ident() or not self.running.acquire(True, STOP_PATIENCE):
            self.stopping = self.is_over
            return False
        self.running.release()
        self.ident = 0  # The job's next thread may get the same.
        while self.in_proc and os.access(self.in_proc, os.F_OK) and time.monotonic() < deadline:
            time.sleep(5e-5)
        return True

    def stop(self) -> bool:
        self.is_over = True
        return self.pause()


def _each(action: Callable[[OwnThread], object]) -> None:
    for each in _all[:]:
        action(each)


def _resume_off_the_main_thread() -> None:
    if not on_main_thread():
        _each(OwnThread.start)


def _forget() -> None:
    del _all[:]
    atomic.forget_holders()


_resume = MainThreadCall(partial(_each, OwnThread.start))


def install() -> None:
    jobs: Any = partial(atomic.jobs_thresholds)
    jobs.__wrapped__, jobs.__doc__ = gc.get_threshold, gc.get_threshold.__doc__
    gc.get_threshold = jobs
    atexit.register(_each, OwnThread.stop)
    # Python warns of a fork beside a thread, and the child would inherit whatever that thread had half done.
    os.register_at_fork(before=partial(_each, OwnThread.pause), after_in_child=_forget)
    os.register_at_fork(after_in_parent=_resume_off_the_main_thread)
    # Python 3.13 counts the threads only after these hooks. So this one runs no bytecode, and the call comes later.
    os.register_at_fork(after_in_parent=_resume.add_pending_call)
