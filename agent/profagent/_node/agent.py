"""The node agent: keeps a collector running, as its owner, for each run in the spool, and frees what they finish."""

import fcntl
import logging
import os
import selectors
import signal
import subprocess
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
from watchdog.events import DirCreatedEvent, FileDeletedEvent, FileSystemEvent, FileSystemEventHandler
from watchdog.observers import Observer

from .. import __version__, _config, _layout
from .._archive.records import load
from .._collect.assignment import Assignment, Progress, Record
from .._errors import BadSiteFile, Failure, Unreadable
from .._files import names_in, write_whole
from .._layout import NodeSpool
from .._text import plain
from . import health
from .hook import make_roots_folder
from .owner import Owner

log = logging.getLogger("profagent")

RESCAN_SECONDS = 10  # watchdog drops events without saying so.
SILENT_SECONDS = 120
MAX_BACK_OFF = 120
PROLOG_SECONDS = 60
ENDED_PER_USER = 3
MAX_LOGGED_LINES = 50


@dataclass
class _Run:
    spool: NodeSpool
    record: Record
    child: "subprocess.Popen[bytes] | None" = None
    heard: float = 0.0
    logged: int = 0
    failures: int = 0
    retry_at: float = 0.0
    ended: bool = False
    progress: Progress = field(default_factory=Progress)


class _Wake(FileSystemEventHandler):
    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor

    def on_any_event(self, event: FileSystemEvent) -> None:
        with suppress(BlockingIOError):
            os.write(self.descriptor, b"\0")


class Agent:
    def __init__(self) -> None:
        self.site = _config.load()
        self.site_stamp = 0.0
        self.spool = Path(self.site.spool)
        self.runs: dict[str, _Run] = {}
        self.unreadable: set[str] = set()
        self.selector = selectors.DefaultSelector()
        self.health = health.Health(__version__, os.getpid())
        self.stopping = False

    def serve(self) -> None:
        os.umask(0o022)
        for folder in (self.spool, _layout.RUNTIME):
            make_roots_folder(folder, 0o755)
        # Not the spool itself: any user can open that, and so lock it.
        lock = os.open(_layout.agent_health().with_suffix(".lock"), os.O_WRONLY | os.O_CREAT, 0o600)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Failure("another agent is running on this node") from None
        woken, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        self.selector.register(woken, selectors.EVENT_READ)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: setattr(self, "stopping", True))
        observer = Observer()
        observer.schedule(_Wake(wake), str(self.spool), event_filter=[DirCreatedEvent])
        observer.schedule(_Wake(wake), str(_layout.RUNTIME), event_filter=[FileDeletedEvent])
        try:
            observer.start()
        except OSError as error:
            log.warning("cannot watch the spool (%s); rescanning every %d s", error, RESCAN_SECONDS)
        log.info("version %s serves %s", __version__, self.spool)
        try:
            while not self.stopping:
                self._listen(woken, self._turn())
        finally:
            for run in self.runs.values():
                self._kill(run)
            _layout.POLICY.unlink(missing_ok=True)
            _layout.agent_health().unlink(missing_ok=True)

    def _turn(self) -> float:
        """Gives the time until the next is due."""
        self._reload()
        now = time.monotonic()
        due = now + (0.1 if self._discover() else RESCAN_SECONDS)
        for run in list(self.runs.values()):
            run.ended = run.ended or not _layout.points_at(
                _layout.pointer(run.record.job, run.record.node), run.spool.path
            )
            if run.child and run.child.poll() is not None:
                self._child_ended(run, run.child)
            elif run.child and now - run.heard > SILENT_SECONDS:
                # It stays the run's child until it dies, so a hung file system gathers no pile of them.
                log.warning("job %s: its collector is silent, perhaps on a hung archive; killing it", run.record.job)
                run.heard = now
                self._kill(run)
        # One user's thousand ended runs must not keep another's waiting.
        busy = Counter(run.record.uid for run in self.runs.values() if run.child and run.ended)
        for run in self.runs.values():
            if run.child is None and run.retry_at > now:
                due = min(due, run.retry_at)
            elif run.child is None and not (run.ended and busy[run.record.uid] >= ENDED_PER_USER):
                busy[run.record.uid] += run.ended
                self._start(run)
        self._publish()
        return due - now

    def _reload(self) -> None:
        try:
            stamp = _config.site_path().stat().st_mtime
            if stamp != self.site_stamp:
                self.site_stamp, self.site = stamp, _config.load()
                rules = "".join(f"{rule.partition} {rule.percent}\n" for rule in self.site.policy)
                write_whole(_layout.POLICY, rules.encode(), 0o644) if rules else _layout.POLICY.unlink(missing_ok=True)
        except (BadSiteFile, OSError) as error:
            log.error("keeping the last good settings: %s", plain(str(error)))

    def _discover(self) -> bool:
        """True while a prolog is at work."""
        in_prolog = False
        for root in {self.spool, Path(self.site.spool)}:
            for name in set(names_in(root)) - self.runs.keys() - self.unreadable:
                spool = NodeSpool(root / name)
                try:
                    status = spool.path.lstat()
                    if status.st_uid != os.geteuid() or not name.partition(".")[0].isdigit():
                        continue
                    if spool.record.exists():
                        self.runs[name] = _Run(spool, load(spool.record, Record))
                    elif time.time() - status.st_mtime < PROLOG_SECONDS:
                        in_prolog = True
                    else:
                        _remove(spool, "")
                except (Unreadable, OSError) as error:
                    self.unreadable.add(name)
                    log.error("leaving %s alone: %s", spool.path, plain(str(error)))
        return in_prolog

    def _start(self, run: _Run) -> None:
        record = run.record
        try:
            if not run.spool.owned.exists():  # An earlier agent was killed while it freed the run.
                run.spool.owned.mkdir(0o700)
                os.chown(run.spool.owned, record.uid, record.gid)
            owner = Owner(record.user, record.uid, record.gid, record.groups)
            run.child = owner.start("collect", Assignment(record, self.site, str(run.spool.owned)))
        except OSError as error:
            self._failed(run, str(error))
            return
        assert run.child.stdout
        run.heard, run.logged = time.monotonic(), 0
        os.set_blocking(run.child.stdout.fileno(), False)
        self.selector.register(run.child.stdout, selectors.EVENT_READ, run)

    def _listen(self, woken: int, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0:
            for key, _ in self.selector.select(left):
                if key.data is None:
                    os.read(woken, 4096)
                    return
                self._hear(key.data)
            time.sleep(0.01)  # A child that floods its pipe cannot make root spin.

    def _hear(self, run: _Run) -> None:
        """The child is the user's, so what it says is only ever counted or logged as text."""
        assert run.child and run.child.stdout
        data = b""
        with suppress(BlockingIOError):
            if not (data := os.read(run.child.stdout.fileno(), 1 << 16)):
                with suppress(KeyError):
                    self.selector.unregister(run.child.stdout)
        for line in data.splitlines()[:200]:
            try:
                run.progress = msgspec.json.decode(line, type=Progress)
                run.heard = time.monotonic()
                self.health.shipped_bytes_total += max(0, run.progress.shipped_bytes)
                self.health.failures_total += bool(run.progress.trouble)
                text = run.progress.trouble
            except (msgspec.DecodeError, UnicodeDecodeError):
                text = line.decode(errors="replace")
            if text and run.logged < MAX_LOGGED_LINES:
                run.logged += 1
                log.warning("job %s: %s", run.record.job, plain(text[:500]))

    def _child_ended(self, run: _Run, child: "subprocess.Popen[bytes]") -> None:
        assert child.stdout
        self._hear(run)
        self._kill(run)
        with suppress(KeyError):
            self.selector.unregister(child.stdout)
        child.stdout.close()
        run.child = None
        try:
            if child.returncode or not run.ended:
                raise OSError(f"its collector ended with {child.returncode}")
            _remove(run.spool, run.record.scratch)
        except OSError as error:
            self._failed(run, str(error))
            return
        del self.runs[run.spool.path.name]
        self.health.runs_total += 1
        log.info("job %s of %s is archived", run.record.job, run.record.user)

    def _failed(self, run: _Run, why: str) -> None:
        wait = min(0.5 * 2 ** min(run.failures, 16), MAX_BACK_OFF)
        run.failures, run.retry_at = run.failures + 1, time.monotonic() + wait
        self.health.failures_total += not run.progress.trouble
        log.warning("job %s: %s; next try in %g s", run.record.job, plain(why), wait)

    @staticmethod
    def _kill(run: _Run) -> None:
        if run.child:
            with suppress(ProcessLookupError):
                os.killpg(run.child.pid, signal.SIGKILL)

    def _publish(self) -> None:
        state, runs = self.health, self.runs.values()
        before = state.runs, state.failing_runs
        state.runs, state.ended_runs = len(runs), sum(run.ended for run in runs)
        state.failing_runs = sum(bool(run.progress.trouble or run.failures > 2) for run in runs)
        state.backlog_bytes = sum(run.progress.backlog_bytes for run in runs)
        state.oldest_unshipped_seconds = round(
            max((time.time() - r.progress.oldest for r in runs if r.progress.oldest), default=0)
        )
        if (
            before != (state.runs, state.failing_runs)
            or time.time() - state.heartbeat_timestamp_seconds > RESCAN_SECONDS / 2
        ):
            try:
                health.publish(state, self.site.metrics)
            except OSError as error:
                log.warning("cannot write the metrics: %s", error)


def _remove(spool: NodeSpool, scratch: str) -> None:
    """Only empty folders and root's own files. The record goes last, so a kill at any point leaves a run to redo."""
    for folder in filter(None, (scratch, str(spool.owned))):
        with suppress(FileNotFoundError):
            os.rmdir(folder)
    for file in (spool.epilog_wait, spool.record):
        file.unlink(missing_ok=True)
    spool.path.rmdir()
