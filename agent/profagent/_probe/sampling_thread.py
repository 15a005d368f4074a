"""Starts and stops the sampler's thread. The sampler itself loads only in a Python that lasts."""

import _signal  # type: ignore[import-not-found]
import _thread
import atexit
import gc
import os
import sys
from time import monotonic

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

FIRST_WAIT, FIRST_WAIT_IN_WORKER = 0.5, 0.05
STOP_PATIENCE = 2.0
_POOLS = ("multiprocessing/popen_fork.py", "multiprocessing/forkserver.py", "multiprocess/popen_fork.py")
_start_thread, _new_lock, _thread_id = _thread.start_new_thread, _thread.allocate_lock, _thread.get_ident


class SamplingThread:
    def __init__(self, spool: str) -> None:
        self.spool = spool
        self.module: "dict[str, Any]" = {}  # noqa: UP037
        self._begin(FIRST_WAIT)
        atexit.register(self.finish)
        # Python warns of a fork beside a thread, and the child would inherit whatever that thread had half done.
        os.register_at_fork(before=self._pause, after_in_parent=self._resume, after_in_child=self._in_child)

    def _begin(self, wait: "float | None") -> None:
        self.sampler: Any = None
        self.steps: Any = None
        self.locks: list[Any] = []
        self.main_thread, self.due = _thread_id(), None if wait is None else monotonic() + wait
        self._resume()

    def _resume(self) -> None:
        # Without the GIL, reading another thread's frames can crash.
        if self.locks or self.due is None or not getattr(sys, "_is_gil_enabled", lambda: True)():
            return
        stop, ended = _new_lock(), _new_lock()
        stop.acquire(), ended.acquire()
        mask = _signal.pthread_sigmask(_signal.SIG_BLOCK, range(1, 32))  # The job's signals must not land on it.
        try:
            _start_thread(self.run, (stop, ended))
            self.locks.append((stop, ended))
        except RuntimeError:
            pass  # The job is at its limit of threads, or is ending.
        finally:
            _signal.pthread_sigmask(_signal.SIG_SETMASK, mask)

    def run(self, stop: "Any", ended: "Any") -> None:
        try:
            if not stop.acquire(timeout=max(0, (self.due or 0) - monotonic())):
                self.sampler = self.sampler or self.load()["Sampler"](self.spool, self.main_thread, gc)
                self.sampler.steps = self.steps
                self.sampler.run(lambda seconds: stop.acquire(timeout=seconds))
        except Exception:
            pass
        finally:
            ended.release()

    def load(self) -> "dict[str, Any]":
        if not self.module:
            path = os.path.join(os.path.dirname(__file__), "sampler.py")
            module = {"__name__": "sampler", "__file__": path}
            exec(
                sys.modules["_frozen_importlib_external"].SourceFileLoader("sampler", path).get_code("sampler"), module
            )
            self.module = module
        return self.module

    def _pause(self) -> bool:
        try:
            stop, ended = self.locks.pop()
        except IndexError:
            return True
        stop.release()
        if not ended.acquire(timeout=STOP_PATIENCE):
            self.due = None
        return self.due is not None

    def _in_child(self) -> None:
        """Only a pool's or a loader's worker gets a thread. Another child may need to have none, as for unshare()."""
        caller = sys._getframe().f_back
        self._begin(FIRST_WAIT_IN_WORKER if caller and caller.f_code.co_filename.endswith(_POOLS) else None)

    def follow(self, steps: "Any") -> None:
        """From now on, the training thread's samples go to `steps`."""
        if self._pause():
            self.steps, self.due = steps, monotonic()
            self._resume()

    def finish(self) -> None:
        if self.sampler is None and monotonic() < (self.due or 0) - FIRST_WAIT / 2:
            return  # A short-lived Python is gone before the thread wakes.
        if self._pause() and self.sampler is not None:
            try:
                self.sampler.write()
            except Exception:
                pass
        self.due = self.sampler = None
