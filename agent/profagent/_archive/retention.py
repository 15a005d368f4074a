"""Retention for one user's folder. Runs with that user's ids. Traces go first, reports last."""

import os
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from .. import _layout
from .._config import GB, Retention
from .._errors import Unreadable
from .._files import names_in
from .homes import runs_in
from .runs import Run

DAY = 86400


class Removal(Struct):
    path: str
    what: str  # "traces" or "run"
    why: str  # "age" or "size"
    bytes: int


def bytes_under(folder: Path, while_walking: Callable[[], None] = lambda: None) -> int:
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            while_walking()
            with suppress(OSError):  # Another run renames and removes files meanwhile.
                total += os.lstat(f"{parent}/{name}").st_size
        while_walking()
    return total


def trace_folders(run: Path) -> list[Path]:
    heavy = (_layout.ORIGINALS, _layout.TOOL_OUTPUT, _layout.DRAFTS)
    return [path for path in run.iterdir() if path.name in heavy or path.name.startswith("step-")]


def prune(home: Path, policy: Retention, dry_run: bool) -> list[Removal]:
    finished: list[tuple[Path, float]] = []
    for folder in reversed(runs_in([home])):
        try:
            run = Run.open(folder)
        except (Unreadable, OSError):
            continue  # What we cannot read, we do not judge.
        if not run.is_open:
            ended = max([run.info.started, *(manifest.heartbeat for manifest in run.manifests)])
            finished.append((folder.path, (time.time() - ended) / DAY))
    removals = _choose(finished, policy, bytes_under(home) if policy.user_gb is not None else 0)
    if not dry_run:
        for removal in removals:
            path = Path(removal.path)
            for each in [path] if removal.what == "run" else trace_folders(path):
                shutil.rmtree(each)
            if removal.what == "traces":
                _layout.RunFolder(path).pruned.touch(0o640)
        for cluster in names_in(home):
            for name in names_in(home / cluster):
                if (alias := home / cluster / name).is_symlink() and not alias.exists():
                    alias.unlink()
    return removals


def _choose(oldest_first: list[tuple[Path, float]], policy: Retention, used: int) -> list[Removal]:
    chosen: dict[Path, Removal] = {}

    def remove(path: Path, what: str, why: str) -> None:
        nonlocal used
        earlier = chosen.get(path)
        if earlier and what in (earlier.what, "traces"):
            return
        size = bytes_under(path) if what == "run" else sum(map(bytes_under, trace_folders(path)))
        if size:
            used -= size - (earlier.bytes if earlier else 0)
            chosen[path] = Removal(str(path), what, why, size)

    for path, days in oldest_first:
        for what, limit in (("run", policy.report_days), ("traces", policy.trace_days)):
            if limit is not None and days > limit:
                remove(path, what, "age")
    for what in ("traces", "run"):
        for path, _ in oldest_first:
            if policy.user_gb is not None and used > policy.user_gb * GB:
                remove(path, what, "size")
    return list(chosen.values())
