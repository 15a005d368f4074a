"""A forked child for whatever parses a user's file, so that no file can stall or bloat the collector."""

import os
import resource
import signal
import time
from collections.abc import Callable
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import Any

from .._config import GB, Limits
from .._errors import Failure, Unreadable

IDLE_SECONDS = 10


class Worker:
    def __init__(self, limits: Limits, while_waiting: Callable[[], None]) -> None:
        self.limits, self.while_waiting = limits, while_waiting
        self.pid = 0
        self.used = 0.0

    def call(self, function: str, *args: Any) -> Any:
        """Calls a function of `shipping`, which only the child imports, since NumPy is large."""
        if not self.pid:
            self.pipe, theirs = Pipe()
            self.pid = os.fork()
            if not self.pid:
                try:
                    self.pipe.close()
                    self._serve(theirs)
                finally:
                    os._exit(0)
            theirs.close()
        try:
            self.pipe.send((function, args))
            while not self.pipe.poll(0.25):
                self.while_waiting()
            result = self.pipe.recv()
        except (EOFError, ConnectionError):
            ended_by = -os.waitstatus_to_exitcode(self._reap())
            if ended_by == signal.SIGALRM:
                raise Unreadable(f"it took longer than the limit of {self.limits.collector_seconds} s") from None
            if ended_by in (signal.SIGKILL, signal.SIGTERM):  # A site's epilog may kill all of a user's processes.
                raise OSError("the collector's worker was killed") from None
            raise Unreadable("reading it crashed the collector's worker") from None
        except BaseException:
            self.stop()
            raise
        self.used = time.monotonic()
        if isinstance(result, Exception):
            raise result
        return result

    def _serve(self, pipe: "Connection[Any, Any]") -> None:
        from . import shipping

        most = int(self.limits.collector_gb * GB)
        if not 0 <= resource.getrlimit(resource.RLIMIT_DATA)[1] < most:
            resource.setrlimit(resource.RLIMIT_DATA, (most, most))
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGALRM])
        while True:
            function, args = pipe.recv()
            signal.alarm(self.limits.collector_seconds)
            try:
                result = getattr(shipping, function)(*args)
            except MemoryError:
                result = Unreadable(f"it needs more than the limit of {self.limits.collector_gb:g} GB of memory")
            except (OSError, Failure) as error:
                result = error
            except Exception as error:
                result = Unreadable(f"profagent failed on it ({type(error).__name__}: {error})")
            signal.alarm(0)
            pipe.send(result)

    def _reap(self) -> int:
        self.pipe.close()
        pid, self.pid = self.pid, 0
        return os.waitpid(pid, 0)[1]

    def stop(self, only_if_idle: bool = False) -> None:
        if self.pid and not (only_if_idle and time.monotonic() - self.used < IDLE_SECONDS):
            os.kill(self.pid, signal.SIGKILL)
            self._reap()
