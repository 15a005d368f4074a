"""The probe's one thread: saves the state, explains pauses, takes requests, and minds the clock."""

from __future__ import annotations

import _thread
import json
import os
import signal
import threading
import time
from typing import Any

from . import facts, stacks
from .interrupts import MainThreadCall, SignalWatch
from .session import OPTIMIZER, Session
from .shield import Shield

BEAT = 0.1
SAVE_SECONDS = 1.0
MAX_THREADS = 16
TIMED_TRIES = 4
_LAUNCHING = ("torch/multiprocessing/spawn.py:start_processes", "torch/distributed/launcher/")
_STARTING = ("<frozen importlib", "compile_worker", "torch/distributed/rendezvous.py", ":init_process_group")


class Watcher:
    def __init__(self, session: Session, shield: Shield) -> None:
        self.session = session
        self.model_built = False
        self.saved_at = 0.0
        self.requests_seen: set[str] = set()
        self.quiet_since = time.monotonic()
        self.timed_tries = 0
        self.open_timed = MainThreadCall(shield(self._open_timed))
        self.beat = shield(self._beat)
        self.beat()
        # The new thread inherits the mask, so the job's signals never land on it. Started below `threading`,
        # it does not show in the job's own list of threads.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, range(1, 32))
        try:
            _thread.start_new_thread(self._run, ())
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def _run(self, sleep: Any = time.sleep) -> None:
        while not self.session.finished or self.session.windows.current is not None:
            sleep(BEAT)
            self.beat()

    def _beat(self) -> None:
        session, windows, now = self.session, self.session.windows, time.monotonic()
        if windows.current is not None:
            if not session.steps and self._main_thread_is_in(_LAUNCHING):
                windows.ask_to_close("discarded")
            elif now > windows.deadline:
                windows.ask_to_close("time")
            watch = windows.watch
            if isinstance(watch, SignalWatch):
                watch.enforce_term()
        if session.finished:
            return
        if session.steps:
            self._explain_long_step()
            self._take_requests()
        elif facts.is_loader_worker(session.torch):
            session.finish("exit")
            return
        elif self._timed_window_is_due(now):
            self.open_timed.request()
        if now - self.saved_at >= SAVE_SECONDS:
            self.saved_at = now
            self._save()

    def _save(self) -> None:
        session = self.session
        threads = stacks.snapshot()
        main = threads.pop(session.thread, [])
        if not session.steps:
            identity = facts.identity(session.torch)
            if identity["declared"] or not session.record.state.get("declared"):
                session.record.state.update(identity)
        others = [stack for stack in threads.values() if stack][: MAX_THREADS - 1]
        session.save(stacks=[main, *others], where=stacks.users_line(main))

    def _explain_long_step(self) -> None:
        session, log = self.session, self.session.log
        step = session.steps + 1
        usual = min([wall for wall, _ in log.tail[-3:]] or [0.0])
        if session.windows.switching or time.perf_counter() - session.last_tick < usual + 0.05:
            return
        with session.record.lock:
            seen = log.sightings.setdefault(step, [])
            if len(seen) < 600:
                stack = stacks.snapshot().get(session.thread, [])
                seen.append((stacks.cause_of_pause(stack), stacks.users_line(stack)))

    def _take_requests(self) -> None:
        folder = self.session.spool + "/requests"
        try:
            for name in sorted(set(os.listdir(folder)) - self.requests_seen):
                self.requests_seen.add(name)
                if not name.startswith("."):
                    with open(os.path.join(folder, name), "rb") as file:
                        wanted = json.load(file)
                    if wanted["step"] == self.session.record.state["task"].rpartition(".")[0]:
                        self.session.add_window(wanted)
        except OSError:
            pass  # The run is over, and this process outlived it.

    @staticmethod
    def _main_thread_is_in(places: tuple[str, ...]) -> bool:
        return stacks.passes_through(stacks.snapshot().get(threading.main_thread().ident or 0, []), *places)

    def _timed_window_is_due(self, now: float) -> bool:
        session, timed = self.session, self.session.plan["timed"]
        if timed is None or session.windows.current is not None or self.timed_tries >= TIMED_TRIES:
            return False
        version = session.torch.version
        if self.model_built or session.signal == OPTIMIZER:
            patience = 60 if session.signal == OPTIMIZER or not timed["asked"] else 5
        else:  # An empty capture can spoil a later one on a GPU, so we wait longer there.
            patience = 30 if (version.cuda or getattr(version, "hip", None)) and not timed["asked"] else 1
        if now - self.quiet_since < patience * 4**self.timed_tries:
            return False
        if self._main_thread_is_in(_LAUNCHING + _STARTING):
            self.quiet_since = now
            return False
        if self.timed_tries and self._last_timed_window_saw_work():
            self.timed_tries = TIMED_TRIES
            return False
        return True

    def _last_timed_window_saw_work(self) -> bool:
        """The collector leaves NAME.empty for a timed window without operators."""
        record = self.session.record
        discarded = all(window["closed"] == "discarded" for window in record.state["windows"][-1:])
        return not discarded and not os.path.exists(f"{record.folder}/timed{self.timed_tries}.empty")

    def _open_timed(self) -> None:
        session = self.session
        if not session.steps and not session.finished and self._timed_window_is_due(time.monotonic()):
            self.timed_tries += 1
            session.windows.open(dict(session.plan["timed"], name=f"timed{self.timed_tries}"))
            self.quiet_since = time.monotonic() + session.plan["timed"]["seconds"]
