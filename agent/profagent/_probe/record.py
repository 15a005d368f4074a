"""This process's folder in the spool: state.json, a lock that shows it is alive, and its traces."""

from __future__ import annotations

import fcntl
import glob
import json
import os
import shutil
import threading
import time
from typing import Any

FORMAT = 1
RESERVE_BYTES = 1 << 17


def has_room(folder: str, unshipped: list[str], most: float, least_free: float) -> bool:
    waiting = 0
    for path in (path for pattern in unshipped for path in glob.glob(pattern)):
        try:
            waiting += os.lstat(path).st_size
        except FileNotFoundError:
            pass  # Shipped just now.
    return waiting < most and shutil.disk_usage(folder).free >= least_free


class Record:
    def __init__(self, spool: str, started: float) -> None:
        self.folder = os.path.join(spool, "processes", f"{time.time_ns()}-{os.getpid()}")
        os.mkdir(self.folder, 0o700)
        self.alive = os.open(self.folder + "/alive", os.O_WRONLY | os.O_CREAT, 0o600)
        fcntl.lockf(self.alive, fcntl.LOCK_EX)  # Unlike flock, a forked child does not inherit it.
        self._put("reserve", bytes(RESERVE_BYTES))  # Given up when a trace fills the disk, so the state can say so.
        self.lock = threading.RLock()
        self.state: dict[str, Any] = {
            "format": FORMAT,
            "pid": os.getpid(),
            "task": os.environ["PROFAGENT_TASK"],
            "wrap": os.environ.get("PROFAGENT_WRAP", ""),
            "started": started,
            "windows": [],
            "facts": {},
        }

    def trace_path(self, window: str) -> str:
        return f"{self.folder}/{window}.json"

    def write(self) -> None:
        with self.lock:
            self.state["updated"] = time.time()
            data = json.dumps(self.state, ensure_ascii=False).encode("utf-8", "replace")
            try:
                try:
                    self._put("state.json", data)
                except OSError:
                    os.unlink(self.folder + "/reserve")
                    self._put("state.json", data)
            except OSError:
                pass  # The spool is still full, or gone. The next write tries again.

    def _put(self, name: str, data: bytes) -> None:
        with open(self.folder + "/.draft", "wb") as file:
            file.write(data)
        os.replace(self.folder + "/.draft", f"{self.folder}/{name}")

    def remove(self) -> None:
        with self.lock:
            shutil.rmtree(self.folder, ignore_errors=True)
