"""Reads what the task hook, the wrapper and the probe left in a spool. Any of it may be absent or damaged."""

import fcntl
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct, field

from .._archive.records import MAX_RANKS, Facts, Frame, Log, RankNumber, Versioned, safe_name
from .._errors import Unreadable
from .._files import names_in, open_regular, read_small, try_json
from .._layout import Spool

TaskName = Annotated[str, Meta(pattern=r"^[a-z0-9]{1,16}\.[0-9]{1,6}$")]


@dataclass
class Task:
    """A Slurm task, by the variables that the hook noted. Its name is STEP.NUMBER."""

    name: str
    variables: dict[str, str]
    noted: float = 0.0

    @property
    def step(self) -> str:
        return self.name.partition(".")[0]

    @property
    def number(self) -> int:
        return int(self.name.partition(".")[2])

    def whole(self, variable: str) -> int:
        value = self.variables.get(variable, "")
        return int(value) if value.isdecimal() and len(value) < 12 else 0

    @property
    def world(self) -> int:
        return min(self.whole("tasks"), MAX_RANKS)


class Window(Struct):
    name: Annotated[str, Meta(pattern=r"^[a-z0-9-]{1,40}$")]
    kind: str
    opened: float
    closed: str = ""
    first: int = 0
    steps: int = 0
    done: int = 0


class Process(Versioned):
    """The probe's state.json."""

    pid: int
    task: TaskName
    started: float
    updated: float
    wrap: str = ""
    rank: RankNumber = 0
    world: RankNumber = 0
    declared: bool = False
    steps: int = 0
    first_step_at: float = 0
    last_step_at: float = 0
    stalled: float = 0
    windows: list[Window] = []
    log: Log = field(default_factory=Log)
    facts: Facts = field(default_factory=Facts)
    stacks: list[list[Frame]] = []
    where: str = ""
    ended: str = ""
    crashed: bool = False
    stood_down: str = ""
    fault: str = ""
    no_room: bool = False
    due_in_graph: bool = False
    uncopied: int = 0
    # Filled in on reading.
    id: str = ""
    alive: bool = False

    @property
    def step(self) -> str:
        return self.task.partition(".")[0]

    @property
    def step_seconds(self) -> float | None:
        recent = [bucket for bucket in self.log.buckets[-8:] if bucket.steps]
        walls = [bucket.step_time for bucket in recent] or [wall for _, wall, _ in self.log.disturbed]
        return sorted(walls)[len(walls) // 2] if walls else None


class Wrap(Versioned):
    """One rank's command under a vendor tool, as the wrapper describes it."""

    task: TaskName
    spec: str
    rank: RankNumber
    started: float
    program: str = ""
    temporary: str = ""
    by_time: bool = False
    failure: str = ""  # Why the command ran without the tool.
    id: str = ""
    alive: bool = False


def hold(folder: Path) -> int:
    """Shows this process as alive until it ends, whatever PID namespace it is in."""
    descriptor = os.open(folder / "alive", os.O_WRONLY | os.O_CREAT, 0o600)
    fcntl.lockf(descriptor, fcntl.LOCK_EX)
    return descriptor


def _is_held(folder: Path) -> bool:
    try:
        with open_regular(folder / "alive") as file:
            fcntl.lockf(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except (OSError, Unreadable):
        pass
    return False


class Contents:
    def __init__(self, spool: Spool, most_files: int) -> None:
        self.spool, self.most = spool, most_files
        self.tasks: dict[str, Task] = {}
        self.processes: dict[str, Process] = {}
        self.wraps: dict[str, Wrap] = {}
        self.seen: set[str] = set()
        self.overflowed = False

    def _names(self, folder: Path) -> list[str]:
        try:
            names = names_in(folder, self.most + 1)
        except OSError:
            return []
        self.overflowed |= len(names) > self.most
        return names

    def refresh(self) -> None:
        self.seen = set(self._names(self.spool.seen))
        for name in self._names(self.spool.tasks):
            step, _, number = name.partition(".")
            if name not in self.tasks and step == safe_name(step) and number.isdecimal() and len(number) < 7:
                self._read_task(name)
        present = self._names(self.spool.processes)
        for name in present:
            known = self.processes.get(name)
            if known is None or known.alive:
                alive = _is_held(self.spool.processes / name)  # First, so that a dead process's state is its last.
                if name == safe_name(name) and (state := try_json(self.spool.processes / name / "state.json", Process)):
                    state.id, state.alive = name, alive and not state.ended
                    self.processes[name] = state
        for name in self.processes.keys() - set(present):  # A loader worker takes its folder away.
            del self.processes[name]
        for name in self._names(self.spool.wraps):
            alive = _is_held(self.spool.wraps / name)
            if name == safe_name(name) and (wrap := try_json(self.spool.wraps / name / "wrap.json", Wrap)):
                wrap.id, wrap.alive = name, alive
                self.wraps[name] = wrap

    def _read_task(self, name: str) -> None:
        with suppress(OSError, Unreadable):
            path = self.spool.tasks / name
            pairs = [pair.partition("=") for pair in read_small(path).decode(errors="replace").split("\0")]
            if ("end", "=", "") in pairs:
                self.tasks[name] = Task(name, {key: value for key, _, value in pairs}, path.stat().st_mtime)

    def variable(self, name: str) -> str:
        return next((value for task in self.tasks.values() if (value := task.variables.get(name))), "")

    @property
    def anyone_alive(self) -> bool:
        return any(each.alive for each in self.processes.values()) or any(each.alive for each in self.wraps.values())

    def trace_file(self, process: Process, window: Window) -> Path | None:
        """Kineto writes NAME.tmp and renames it, so a killed export leaves that."""
        names = (f"{window.name}.json", f"{window.name}.json.tmp")
        return next(filter(os.path.lexists, (self.spool.processes / process.id / name for name in names)), None)
