"""Counts one process's steps, and decides by their number when windows open. Ranks agree without talking."""

from __future__ import annotations

import sys
import threading
import time
import weakref
from typing import Any

from . import facts
from .record import Record
from .shield import Shield
from .steplog import StepLog
from .windows import Windows

# What counts as a step. A better signal replaces a worse one, and the count starts again.
FORWARD, MARK_STEP, OPTIMIZER = 1, 2, 3
_WINDOW_PREFIX = {FORWARD: "calls", MARK_STEP: "marks", OPTIMIZER: "steps"}
NEVER = 1 << 62
RIVAL_CALLS = 8


class Session:
    def __init__(self, torch: Any, spool: str, plan: dict[str, Any], shield: Shield, started: float) -> None:
        self.torch, self.spool, self.plan = torch, spool, plan
        self.record = Record(spool, started)
        self.windows = Windows(torch, plan, self.record, shield, lambda: self.finish("sigterm"))
        self.signal = 0
        self.leader: Any = lambda: None
        self.part = 0
        self.rivals: dict[tuple[int, int], int] = {}
        self.thread = threading.get_ident()
        self.schedule: list[dict[str, Any]] = []
        self.steps = 0
        self.next_turn = NEVER
        self.last_tick = time.perf_counter()
        self.log = StepLog()
        self.finished = False

    def use_signal(self, signal: int) -> None:
        if signal <= self.signal:
            return
        if facts.is_loader_worker(self.torch):  # A spawned one, which looked like any process when it imported torch.
            self.finish("exit")
            return
        self.windows.close("discarded")
        with self.record.lock:
            self.signal, self.leader, self.steps, self.log = signal, lambda: None, 0, StepLog()
            self.record.state.pop("first_step_at", None)
            self.schedule = []
            for window in self.plan["windows"]:
                self.add_window(window)
        self._turn()

    def follows(self, source: Any, part: int = 0) -> bool:
        """Of several models, optimizers or parts of one, one sets the pace: the first, until it falls silent."""
        leader = self.leader()
        if leader is source and part == self.part:
            self.rivals.clear()
            return True
        calls = self.rivals[id(source), part] = self.rivals.get((id(source), part), 0) + 1
        if leader is not None and calls < (2 if leader is source else RIVAL_CALLS) and len(self.rivals) < 1000:
            return False
        self.leader, self.part = weakref.ref(source), part
        self.rivals.clear()
        return True

    def add_window(self, wanted: dict[str, Any]) -> None:
        first, last = wanted["first"], wanted["first"] + wanted["steps"] - 1
        with self.record.lock:
            self.log.profiled_ranges.append((first, last))
            named = dict(wanted, name=f"{_WINDOW_PREFIX[self.signal]}{first}-{last}")
            self.schedule = sorted([*self.schedule, named], key=lambda window: window["first"])
            self.next_turn = 0

    def tick(self, loader_wait: float) -> None:
        now = time.perf_counter()
        self.log.tail.append((now - self.last_tick, loader_wait))
        self.last_tick = now
        self.steps += 1
        if self.steps >= self.next_turn:
            self._turn()
            self.last_tick = time.perf_counter()  # Our own stalls are counted apart from the steps.

    def _turn(self) -> None:
        windows, state = self.windows, self.record.state
        self.thread = threading.get_ident()
        if self.steps == 1:
            state.update(first_step_at=time.time(), stalled=0.0)  # Earlier stalls are part of start-up.
            state.update(facts.identity(self.torch))
            state["facts"].update(facts.of_process(self.torch))
        if self.steps and windows.current is not None:
            if windows.current["first"]:
                windows.step_ended(self.steps)
            else:
                windows.close("discarded")  # A timed window, and the job has steps after all.
        with self.record.lock:
            due = [window for window in self.schedule if window["first"] == self.steps + 1]
            self.schedule = [window for window in self.schedule if window["first"] > self.steps + 1]
        if due and windows.current is None and not self.finished:
            windows.open(due[0])
        with self.record.lock:
            if windows.current is not None or not self.steps:
                self.next_turn = 0
            else:
                self.next_turn = self.schedule[0]["first"] - 1 if self.schedule else NEVER

    def save(self, **news: Any) -> None:
        with self.record.lock:
            age = time.perf_counter() - self.last_tick
            self.record.state.update(news, steps=self.steps, last_step_at=time.time() - age, log=self.log.settled())
            self.record.write()

    def finish(self, how: str) -> None:
        if self.finished:
            return
        self.finished = True
        if facts.is_loader_worker(self.torch):
            self.record.remove()
            return
        try:
            if self.windows.is_safe_moment():
                self.windows.close(how)
        finally:
            self.save(ended=how, crashed=hasattr(sys, "last_value"))
