"""Only the thread that opened a window may close it. These make that thread run our code between two steps."""

from __future__ import annotations

import ctypes
import sys
from typing import Callable

from . import sampling
from .originals import thread


def main_thread() -> int:
    return sampling().main_thread


def on_main_thread() -> bool:
    return thread.get_ident() == main_thread()


class MainThreadCall:
    """Runs a function on the main thread between two bytecodes, without a signal.

    The pending call is PyObject_IsTrue on this object. A ctypes callback would swallow what the job's own signal
    handlers raise meanwhile; this way the exception reaches the job.
    """

    def __init__(self, function: Callable[[], None]) -> None:
        self.queued = False
        self.function = function
        self.api = ctypes.PyDLL(None)

    def __bool__(self) -> bool:
        self.queued = False
        self.function()
        return False

    def request(self) -> None:
        if not self.queued:
            self.queued = True
            if self.api.Py_AddPendingCall(self.api.PyObject_IsTrue, ctypes.py_object(self)) != 0:
                self.queued = False


class _AtThreadEnd:
    def __init__(self, function: Callable[[], None]) -> None:
        self.function: Callable[[], None] | None = function

    def __del__(self) -> None:
        if self.function:
            self.function()


class WorkerThreadWatch:
    """For a window off the main thread. Runs `at_each_call` on that thread, and `close` before the thread ends."""

    def __init__(self, at_each_call: Callable[..., None], close: Callable[[], None]) -> None:
        self.at_each_call = at_each_call
        self.local = thread._local()
        self.local.end = _AtThreadEnd(close)
        if sys.getprofile() is None:
            sys.setprofile(at_each_call)

    def remove(self) -> None:
        end = getattr(self.local, "end", None)
        if end:
            end.function = None
        if sys.getprofile() is self.at_each_call:
            sys.setprofile(None)
