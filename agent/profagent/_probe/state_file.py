"""This process's folder in the spool: state.json, a lock that shows that the process is alive, and its traces."""

from __future__ import annotations

import fcntl
import glob
import shutil
import sys
import zlib

from .originals import json, open, os, thread, time
from .schema import ProcessState, SpoolRoom
from .unseen import is_open, moved_high

RESERVE_BYTES = 1 << 17  # Given up when a trace fills the disk, so the state can say so.
FRESH_SECONDS = 5
MOST_ARGUMENT_CHARACTERS = 8000


def _arguments() -> list[str]:
    """Whole words only, since half of a secret may not be recognised as one."""
    found, room = [], MOST_ARGUMENT_CHARACTERS
    for word in map(str, getattr(sys, "argv", None) or ()):
        word = word if len(word) <= MOST_ARGUMENT_CHARACTERS // 8 else "..."
        room -= len(word) + 1
        if room < 0:
            break
        found.append(word)
    return found


def has_room(folder: str, room: SpoolRoom) -> bool:
    waiting = 0
    for path in (path for pattern in room.unshipped for path in glob.glob(pattern)):
        try:
            waiting += os.lstat(path).st_size
        except FileNotFoundError:
            pass  # Shipped just now.
    return waiting < room.most and shutil.disk_usage(folder).free >= room.least_free


class StateFile:
    """The folder appears at the first write, so a forked child that ends before then leaves nothing."""

    def __init__(self, spool: str, started: float) -> None:
        task = os.environ["PROFAGENT_TASK"]
        self.folder = os.path.join(spool, "processes", f"{time.time_ns()}-{os.getpid()}-{task.replace('.', '-')}")
        self.exists = False
        self.alive = -1
        self.lock = thread.RLock()
        self.state = ProcessState(os.getpid(), task, started)
        self.state.arguments = _arguments()
        self.state.command = zlib.crc32(ascii(getattr(sys, "argv", "")).encode())
        self.state.wrap = os.environ.get("PROFAGENT_WRAP", "")
        self.state.in_container = "SINGULARITY_CONTAINER" in os.environ  # Apptainer sets this name too.

    def trace_path(self, window: str) -> str:
        return f"{self.folder}/{window}.json"

    def _show_alive(self) -> None:
        """Before the first state, and again if the job has closed our descriptor."""
        if not is_open(self.alive):
            self.alive = moved_high(os.open(self.folder + "/alive", os.O_WRONLY | os.O_CREAT, 0o600))
            fcntl.lockf(self.alive, fcntl.LOCK_EX)  # Unlike flock, a forked child does not inherit it.

    def write(self) -> None:
        with self.lock:
            self.state.updated = time.time()
            data = json.dumps(self.state, default=vars, ensure_ascii=False).encode("utf-8", "replace")
            try:
                if not self.exists:
                    os.mkdir(self.folder, 0o700)
                    self.exists = True
                self._show_alive()
                try:
                    self._put("state.json", data)
                except OSError:
                    os.unlink(self.folder + "/reserve")
                    self._put("state.json", data)
                if self.state.ended:
                    os.unlink(self.folder + "/reserve")
                elif not os.path.exists(self.folder + "/reserve"):  # An exec that fails takes the end back.
                    self._put("reserve", bytes(RESERVE_BYTES))
            except OSError:
                pass  # The spool is still full, or gone. The next write tries again.

    def _put(self, name: str, data: bytes) -> None:
        with open(self.folder + "/.draft", "wb") as file:
            file.write(data)
        os.replace(self.folder + "/.draft", f"{self.folder}/{name}")

    def remove(self) -> None:
        with self.lock:
            self.exists = True  # So that a late write does not make it again.
            shutil.rmtree(self.folder, ignore_errors=True)

    def running_processes(self) -> int:
        """Of this run on this node. Each rewrites its state every second, which dates its folder."""
        running = 0
        for entry in os.scandir(os.path.dirname(self.folder)):
            try:
                fresh = time.time() - entry.stat().st_mtime < FRESH_SECONDS
            except FileNotFoundError:
                continue
            running += fresh and os.path.exists(entry.path + "/reserve")
        return running
