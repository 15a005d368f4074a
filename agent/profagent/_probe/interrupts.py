"""Only the thread that opened a window may close it. These are the ways to get that thread's attention."""

from __future__ import annotations

import ctypes
import os
import signal
import sys
import threading
import time
from typing import Any, Callable

TERM_PATIENCE = 2.0
SAVE_PATIENCE = 20.0


def on_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


def skip_exit_handlers() -> None:
    """For a child forked after a window: at exit, Kineto's destructor would wait for ever for its lost thread.

    Handlers run last in, first out, so these two flush C's streams and leave with the exit code before it.
    """
    libc = ctypes.CDLL(None)
    libc.on_exit(libc._exit, None)
    libc["__cxa_atexit"](libc.fflush, None, None)


class MainThreadCall:
    """Runs a function on the main thread between two bytecodes, without a signal.

    The pending call is PyObject_IsTrue on this object. A ctypes callback would swallow what the job's own signal
    handlers raise meanwhile; this way the exception reaches the job.
    """

    def __init__(self, function: Callable[[], None]) -> None:
        self.queued = False
        self.function = function

    def __bool__(self) -> bool:
        self.queued = False
        self.function()
        return False

    def request(self) -> None:
        if not self.queued:
            self.queued = True
            api = ctypes.PyDLL(None)
            if api.Py_AddPendingCall(api.PyObject_IsTrue, ctypes.py_object(self)) != 0:
                self.queued = False


class _AtThreadEnd:
    def __init__(self, function: Callable[[], None]) -> None:
        self.function: Callable[[], None] | None = function

    def __del__(self) -> None:
        if self.function:
            self.function()


class WorkerThreadWatch:
    """For a window off the main thread: asks `attend` at each call, and closes before the thread's state is freed."""

    def __init__(self, attend: Callable[..., None], close: Callable[[], None]) -> None:
        self.attend = attend
        self.local = threading.local()
        self.local.end = _AtThreadEnd(close)
        if sys.getprofile() is None:
            sys.setprofile(attend)

    def remove(self) -> None:
        end = getattr(self.local, "end", None)
        if end:
            end.function = None
        if sys.getprofile() is self.attend:
            sys.setprofile(None)


class SignalWatch:
    """For a window on the main thread. Takes over only signals that the job left at their default.

    SIGTERM saves the window and then ends the process as it would have ended. SIGURG, which is ignored by default,
    lets another thread wake this one from a join or a sleep.
    """

    def __init__(self, attend: Callable[..., None], save: Callable[[], None]) -> None:
        self.save = save
        self.saving = False
        self.term_seen: float | None = None
        self.handlers: dict[int, Callable[..., None]] = {signal.SIGTERM: self._on_term, signal.SIGURG: attend}
        with open("/proc/self/status") as status:  # It knows of handlers set from C, unlike getsignal.
            taken = sum(int(line.split()[1], 16) for line in status if line.startswith(("SigCgt", "SigIgn")))
        for number, handler in self.handlers.items():
            if not taken >> (number - 1) & 1:
                signal.signal(number, handler)
        self.pipe: tuple[int, ...] = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        self._swap_wakeup(-1, self.pipe[1])
        self.lock = threading.Lock()

    @staticmethod
    def _swap_wakeup(expected: int, new: int) -> None:
        previous = signal.set_wakeup_fd(new)
        if previous != expected:
            signal.set_wakeup_fd(previous)

    def holds(self, number: int) -> bool:
        return signal.getsignal(number) == self.handlers[number]

    def _on_term(self, *_: Any) -> None:
        if not self.holds(signal.SIGTERM) or self.saving:
            return  # The job's own handler chains to what it replaced, or a time limit sent its second TERM.
        self.saving = True
        self.save()
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        os.kill(os.getpid(), signal.SIGTERM)

    def enforce_term(self) -> None:
        """From the watcher: a main thread stuck in native code must not make the process outlive its SIGTERM."""
        with self.lock:
            try:
                if self.pipe and signal.SIGTERM in os.read(self.pipe[0], 4096):
                    self.term_seen = self.term_seen or time.monotonic()
            except BlockingIOError:
                pass
        patience = SAVE_PATIENCE if self.saving else TERM_PATIENCE
        if self.term_seen and time.monotonic() - self.term_seen > patience and self.holds(signal.SIGTERM):
            ctypes.CDLL(None).signal(signal.SIGTERM, None)
            os.kill(os.getpid(), signal.SIGTERM)

    def remove(self, forked: bool = False) -> None:
        if self.saving and not forked:
            return
        for number in self.handlers:
            if self.holds(number):
                signal.signal(number, signal.SIG_DFL)
        self._swap_wakeup(self.pipe[1], -1)
        with threading.Lock() if forked else self.lock:
            for descriptor in self.pipe:
                os.close(descriptor)
            self.pipe = ()
