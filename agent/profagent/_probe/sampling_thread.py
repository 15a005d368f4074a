"""Starts and stops the sampler's thread, in this process and in the workers that it forks."""

from __future__ import annotations

import atexit
import sys
from typing import Any

from . import own_threads
from .originals import os, time
from .own_threads import OwnThread
from .sampler import Sampler
from .threads import main_thread

FIRST_WAIT_IN_WORKER = 0.05
_POOLS = ("multiprocessing/popen_fork.py", "multiprocessing/forkserver.py", "multiprocess/popen_fork.py")


class SamplingThread:
    def __init__(self, spool: str) -> None:
        self.spool = spool
        self._prepare(0.0)

    def _prepare(self, wait: float) -> None:
        self.sampler: Sampler | None = None
        self.steps: Any = None
        self.thread: OwnThread | None = None
        self.due = time.monotonic() + wait

    def start(self) -> None:
        self.thread = self.thread or OwnThread(self._run)
        self.thread.start()

    def _run(self) -> None:
        thread = self.thread
        assert thread
        if not thread.sleep(self.due - time.monotonic()):
            self.sampler = self.sampler or Sampler(self.spool, main_thread())
            self.sampler.steps = self.steps
            self.sampler.run(thread.sleeping)

    def in_child(self) -> None:
        """Only a pool's or a loader's worker gets a thread. Another child may need to have none, as for unshare()."""
        caller = sys._getframe().f_back
        self._prepare(FIRST_WAIT_IN_WORKER)
        if caller and caller.f_code.co_filename.endswith(_POOLS):
            self.start()

    def follow(self, steps: Any) -> None:
        """From now on, the training thread's samples go to `steps`."""
        if self.thread is None or self.thread.pause():
            self.steps, self.due = steps, 0.0
            self.start()

    def save(self) -> None:
        """For a process that may be about to vanish."""
        if self.thread is not None and self.thread.pause():
            self._write()
            self.thread.start()

    def finish(self) -> None:
        if self.thread is not None and self.thread.stop():
            self._write()
            self.sampler = None

    def _write(self) -> None:
        try:
            if self.sampler is not None:
                self.sampler.write()
        except Exception:
            pass


_sampling: list[SamplingThread] = []


def sampling() -> SamplingThread:
    return _sampling[0]


def begin(spool: str) -> None:
    own_threads.install()
    _sampling.append(SamplingThread(spool))
    atexit.register(sampling().finish)
    os.register_at_fork(after_in_child=sampling().in_child)
    sampling().start()
