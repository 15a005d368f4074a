"""Evidence from trace files that anybody wrote, read on all cores."""

import mmap
import multiprocessing
import os
import re
import signal
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass
from functools import partial
from itertools import count
from pathlib import Path

from .. import _traces
from .._errors import Failure, NotATrace, Unreadable
from .._traces.stream import Reached
from .evidence import Evidence
from .reduce import summarise
from .summary import Summary, Timeline
from .timeline import typical_step

MAX_FILES = 100_000
MAX_WORKERS = 32
PROGRESS_SECONDS = 0.3
_CANDIDATE = re.compile(r"\.(json(\.gz|\.tmp)?|sqlite3?|nvvp|nvprof|trace(\.gz)?)$", re.IGNORECASE)


@dataclass
class Reading:
    path: Path
    process: int  # Its place among the file's traces.
    declared_rank: int | None
    summary: Summary


def candidates(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    found: list[Path] = []
    for parent, folders, names in os.walk(path):
        folders[:] = [name for name in folders if not name.startswith(".")]
        found += [Path(parent, name) for name in names if _CANDIDATE.search(name) and not name.startswith(".")]
        if len(found) > MAX_FILES:
            raise Failure(f"{path} holds more than the limit of {MAX_FILES:,} files; name a folder further down")
    return sorted(found)


_shares: "memoryview[float]"  # In a worker: how much of each file has been read, in memory that its parent sees too.


def _begin_worker(shares: "memoryview[float]") -> None:
    global _shares
    _shares = shares
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def _read(number: int, path: Path) -> list[Reading] | Unreadable:
    try:
        traces = _traces.read(path, partial(_shares.__setitem__, number))
        return [Reading(path, n, trace.rank, summarise(trace)) for n, trace in enumerate(traces)]
    except Unreadable as error:
        return error
    except OSError as error:
        return Unreadable(error.strerror or str(error))
    finally:
        _shares[number] = 1.0


def _read_all(paths: list[Path], reached: Reached | None) -> list[list[Reading] | Unreadable]:
    shares = memoryview(mmap.mmap(-1, 8 * len(paths))).cast("d")
    workers = min(len(paths), len(os.sched_getaffinity(0)), MAX_WORKERS)
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("fork"), _begin_worker, (shares,))
    try:
        tasks = [pool.submit(_read, number, path) for number, path in enumerate(paths)]
        while reached and wait(tasks, PROGRESS_SECONDS).not_done:
            reached(sum(shares) / len(paths))
        return [task.result() for task in tasks]
    except BrokenProcessPool:
        raise Failure("a process that read the traces was killed, perhaps for memory; name fewer files") from None
    finally:
        pool.shutdown(cancel_futures=True)  # Waits: a pool still closing at exit races with Python's own clean-up.


def gather(path: Path, reached: Reached | None = None) -> tuple[dict[str, list[Reading]], list[str]]:
    """The readings by window, each with a rank of its own, and notes on what was left out."""
    paths = candidates(path)
    readings: list[Reading] = []
    notes = []
    for file, result in zip(paths, _read_all(paths, reached) if paths else [], strict=True):
        if isinstance(result, list):
            readings += result
        elif file == path:
            raise type(result)(f"cannot read {file}: {result}")
        elif not isinstance(result, NotATrace) or ".trace." in file.name:
            notes.append(f"Left out {file.name}: {result}.")
    if not readings:
        raise NotATrace(f"{path} holds no trace that profagent reads. " + " ".join(notes[:3]))
    taken = {each.declared_rank for each in readings}
    free = (rank for rank in count() if rank not in taken)
    unranked = [each for each in readings if each.declared_rank is None]
    for reading in sorted(unranked, key=_natural_order):
        reading.summary.rank = next(free)
    if unranked and len(readings) > 1:
        notes.append(f"{len(unranked)} of the traces name no rank; they are numbered in the order of their names.")
    windows: dict[str, list[Reading]] = defaultdict(list)
    seen: dict[int, int] = defaultdict(int)
    for reading in sorted(readings, key=lambda each: each.summary.began):
        summary = reading.summary
        seen[summary.rank] += 1
        summary.window = f"window{seen[summary.rank]}"
        summary.source = os.fsencode(reading.path.name).decode(errors="replace")
        windows[summary.window].append(reading)
    return {name: sorted(group, key=lambda each: each.summary.rank) for name, group in windows.items()}, notes


def _natural_order(reading: Reading) -> tuple[str, int]:
    return re.sub(r"[0-9]+", lambda digits: digits[0].zfill(20), str(reading.path)), reading.process


def _timeline(readings: list[Reading], summary: Summary) -> Timeline | None:
    reading = next(each for each in readings if each.summary is summary)
    return typical_step(_traces.read(reading.path)[reading.process], summary.rank)


def from_path(path: Path, window: str | None = None, reached: Reached | None = None) -> Evidence:
    windows, notes = gather(path, reached)
    evidence = Evidence(
        os.fsencode(path.resolve().name).decode(errors="replace"),
        {name: [each.summary for each in group] for name, group in windows.items()},
        notes=notes,
        timeline=partial(_timeline, [each for group in windows.values() for each in group]),
    )
    evidence.choose_window(window)
    return evidence
