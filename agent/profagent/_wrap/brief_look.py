"""Stops a command once it has run for long enough to be judged."""

import threading
import time
from contextlib import suppress

import psutil

from .._probe.sampler import ENDS_ABRUPTLY
from .._spool.contents import SpoolContents
from . import shim
from .standalone import StandaloneRun

GRACE_SECONDS = 10
MOST_FILES = 5000


class BriefLook:
    def __init__(self, run: StandaloneRun, seconds: float | None, steps: int | None) -> None:
        self.run, self.deadline, self.steps = run, time.monotonic() + (seconds or float("inf")), steps
        self.stopped_at: float | None = None
        (run.spool.samples / ENDS_ABRUPTLY).touch()
        threading.Thread(target=self._watch, daemon=True).start()

    def _has_enough_steps(self, contents: SpoolContents) -> bool:
        contents.refresh()
        return any(each.steps >= (self.steps or 0) for each in contents.processes.values())

    def _watch(self) -> None:
        contents = SpoolContents(self.run.spool, MOST_FILES)
        while time.monotonic() < self.deadline and not (self.steps and self._has_enough_steps(contents)):
            time.sleep(0.1)
        self.stopped_at, job = time.time(), []
        for child in psutil.Process().children():
            with suppress(psutil.Error):
                job += child.children(recursive=True) if shim.__file__ in child.cmdline() else []
        for end in (psutil.Process.terminate, psutil.Process.kill):
            for each in job:
                with suppress(psutil.Error):
                    end(each)
            time.sleep(GRACE_SECONDS)
