"""Counts one process's steps, and decides by their number when windows open. So ranks agree without talking."""

from __future__ import annotations

import sys
import weakref
from dataclasses import replace
from typing import Any

from . import device_clock, facts, first_to_create, schema, unseen
from .originals import os, thread, time
from .sampling_thread import sampling
from .schema import Plan, PlannedWindow
from .signals import JobSignals
from .state_file import StateFile
from .step_samples import StepSamples
from .steplog import LEAST_PAUSE, EndedStep, StepLog
from .windows import Windows

# What counts as a step. A better marker replaces a worse one, and the count starts again.
BACKWARD, FORWARD, MARK_STEP, OPTIMIZER = 1, 2, 3, 4
_WINDOW_PREFIX = {BACKWARD: "passes", FORWARD: "calls", MARK_STEP: "marks", OPTIMIZER: "steps"}
NEVER = 1 << 62
MOST_WRITES = 4  # To a parameter, in one step or in setting it up.
RIVAL_CALLS = 8
STEPS_WATCHED_BEFORE_A_WINDOW = 4
RECORDED_HELPERS = 8


class Session:
    def __init__(
        self, torch: Any, spool: str, plan: Plan, signals: JobSignals, started: float, parent: facts.Identity | None
    ) -> None:
        """`parent` is the identity of the process that forked this one, if one did."""
        self.torch, self.spool, self.plan, self.parent = torch, spool, plan, parent
        self.file = StateFile(spool, started)
        self.state = self.file.state
        self.windows = Windows(torch, plan, self.file, signals, lambda: self.finish(schema.SIGTERM))
        self.marker = 0
        self.leader: Any = lambda: None
        self.part = 0
        self.rivals: dict[tuple[int, int], int] = {}
        self.schedule: list[PlannedWindow] = []
        self.steps = 0
        self.next_decision = NEVER
        self.inspect_at = 0  # The step at whose end the inspection has work to do; 0 has it begin anew.
        self.deciding = thread.allocate_lock()
        self.window_is_near = False
        self.last_tick, self.last_wall = time.perf_counter(), 0.0
        self.samples = StepSamples(os.path.basename(self.file.folder), self.file.lock, lambda: self.steps + 1)
        self.log = StepLog(self.samples)
        self.clock: device_clock.DeviceClock | None = None
        self.passes = 0  # Backward passes since the last step.
        self.recorded: tuple[PlannedWindow, str] | None = None  # The window that was open as this step began.
        self.finished = False
        sampling().follow(self.samples)

    @property
    def is_helper(self) -> bool:
        """A forked child without a rank of its own, such as a pool's worker. A job can have thousands."""
        return self.parent == facts.identity(self.torch, self.state.task)

    def use_marker(self, marker: int) -> None:
        if marker <= self.marker:
            return
        if facts.is_loader_worker(self.torch):  # A spawned one, which looked like any process when it imported torch.
            self.finish(schema.EXIT)
            return
        self.count_anew(marker)

    def count_anew(self, marker: int, delay: int = 0) -> None:
        self.windows.close(schema.DISCARDED)
        self._stop_clock(may_ask=False)
        with self.file.lock:
            self.marker, self.leader, self.steps, self.log = marker, lambda: None, 0, StepLog(self.samples)
            self.clock = None
            self.log.spoiled_windows += [window.name for window in self.state.windows if window.first]
            self.samples.count_anew()
            self.state.facts.trains = None if marker == BACKWARD else marker != FORWARD
            self.state.first_step_at, self.inspect_at = 0.0, 0
            self.schedule = []
            self.plan_windows(delay)
        self._decide()

    def plan_windows(self, after: int) -> None:
        """In place of those of the plan that have not opened yet, all of them come so many steps later."""
        with self.file.lock:
            ranges, kinds = self.log.profiled_ranges, ("planned", schema.SHAPES)
            for window in (window for window in self.schedule if window.kind in kinds):
                ranges.remove((window.first, window.first + window.steps - 1))
            self.schedule = [window for window in self.schedule if window.kind not in kinds]
            for window in self.plan.windows:
                self.add_window(replace(window, first=window.first + after))

    def follows(self, source: Any, part: int = 0, parameter: Any = None) -> bool:
        """Of several models, optimizers or parts of one, only one counts steps: the first, until it falls silent."""
        leader = self.leader()
        if leader is source and part == self.part:
            self.rivals.clear()
            return True
        calls = self.rivals[id(source), part] = self.rivals.get((id(source), part), 0) + 1
        if leader is not None and calls < (2 if leader is source else RIVAL_CALLS) and len(self.rivals) < 1000:
            return False
        if self.steps and leader is not source and not (part == self.part and self._has_learned(parameter, calls)):
            self.log.begin_trial(self.steps + 1)
            self.inspect_at = 0
        self.leader, self.part = weakref.ref(source), part
        self.rivals.clear()
        return True

    def _has_learned(self, parameter: Any, steps: int) -> bool:
        """Before its new optimizer's steps. Otherwise it is a new model's, which has got the id of the old one's."""
        with unseen.no_modes(self.torch):
            return bool(getattr(parameter, "_version", 0) > MOST_WRITES * (steps + 1))

    def add_window(self, wanted: PlannedWindow) -> None:
        with self.file.lock:
            self.log.profiled_ranges.append((wanted.first, wanted.first + wanted.steps - 1))
            self.schedule = sorted([*self.schedule, wanted], key=lambda window: window.first)
            self.next_decision = 0

    def tick(self, loader_wait: float) -> None:
        now = time.perf_counter()
        step = EndedStep(now - self.last_tick, loader_wait, 0.0, self.passes, now)
        self.last_tick, self.last_wall, self.passes = now, step.wall, 0
        self.steps += 1
        if self.clock is None and not self.steps & (self.steps - 1):  # A job may begin to use its GPU late.
            self._start_clock()
        if self.clock is None:
            self.log.tail.append(step)
        else:
            self.clock.step_ended(step)
        if self.steps >= self.next_decision:
            stalled = self.state.stalled
            self._decide()
            self.last_tick = time.perf_counter()  # Our own stalls are counted apart from the steps.
            if self.clock is not None and self.state.stalled > stalled:
                self.clock.resumed()

    def stalled_since(self, began: float) -> None:
        """Work of ours between two steps, which would otherwise be a pause of the job's."""
        now = time.perf_counter()
        if now - began >= LEAST_PAUSE:
            self.state.stalled, self.last_tick = self.state.stalled + now - began, now
            if self.clock is not None:
                self.clock.resumed()

    def _start_clock(self) -> None:
        self.clock = device_clock.start(self.torch, self.log.tail.append)
        if self.clock is not None:
            self.samples.device_has_work = self.clock.has_work
            self.samples.device_idle_during = self.clock.idle_during

    def _stop_clock(self, may_ask: bool) -> None:
        if self.clock is not None:
            self.clock.finish(may_ask)
            self.last_tick = max(self.last_tick, self.clock.step_done)

    def _decide(self) -> None:
        if self.deciding.acquire(blocking=False):  # A server's threads can end their calls at the same time.
            try:
                self._open_or_close_window()
            finally:
                self.deciding.release()

    def _open_or_close_window(self) -> None:
        windows, state = self.windows, self.state
        self.samples.thread = thread.get_ident()
        windows.allowance.watch_autograd(begins_here=not self.window_is_near)
        if self.steps and not state.first_step_at:
            state.first_step_at, state.stalled = time.time(), 0.0  # Earlier stalls are part of start-up.
            facts.note_identity(self.torch, state)
            facts.note_process(self.torch, state)
        if self.steps and windows.current is not None and not windows.current.first:
            windows.close(schema.DISCARDED)  # A timed window, and the job has steps after all.
        elif self.steps:
            windows.step_ended(self.steps, self.schedule[0].first if self.schedule else NEVER)
        with self.file.lock:
            self._replace_a_spoiled_window()
            due = [window for window in self.schedule if window.first == self.steps + 1]
            due.sort(key=lambda window: window.kind == schema.SHAPES)
            self.schedule = [window for window in self.schedule if window.first > self.steps + 1]
        for wanted in due[:1]:
            name = f"{_WINDOW_PREFIX[self.marker]}{wanted.first}-{wanted.first + wanted.steps - 1}"
            self.open_window(wanted, schema.SHAPES if wanted.kind == schema.SHAPES else name)
            self.recorded = (wanted, name) if windows.current is not None and wanted.kind != schema.SHAPES else None
        with self.file.lock:
            near_from = self.schedule[0].first - 1 - STEPS_WATCHED_BEFORE_A_WINDOW if self.schedule else NEVER
            self.window_is_near = self.steps >= near_from
            self.next_decision = 0 if windows.needs_every_step or not self.steps else near_from

    def _replace_a_spoiled_window(self) -> None:
        """A window that opens at step 101 meets the evaluation at step 100."""
        if self.recorded is None or not self.steps:
            return
        (wanted, name), spoiled = self.recorded, self.log.spoiled_windows
        if name not in spoiled and self.log.holds_a_pause(self.steps, self.last_wall):
            spoiled.append(name)
        if self.windows.current is None:
            self.recorded, first = None, max(self.steps + 1, wanted.first + wanted.steps) + 1
            in_the_way = [other for other in self.schedule if other.first <= first + wanted.steps]
            if name in spoiled and wanted.kind == "planned" and all(each.kind == schema.SHAPES for each in in_the_way):
                self.schedule = [other for other in self.schedule if other not in in_the_way]
                self.add_window(replace(wanted, kind="replacement", first=first))
                for shapes in in_the_way:
                    self.add_window(replace(shapes, first=shapes.first + first - wanted.first))

    def open_window(self, wanted: PlannedWindow, name: str) -> None:
        if self.windows.current is not None or self.finished:
            return
        if self.is_helper and not self.state.windows:
            places = (f"{self.spool}/seen/helper{number}.{self.state.task}" for number in range(RECORDED_HELPERS))
            if not any(map(first_to_create, places)):
                self.windows.stand_down("helper")
                return
        self.windows.open(wanted, name)

    def save(self) -> None:
        with self.file.lock:
            state = self.state
            self.log.by_device = self.clock is not None and bool(self.clock.history)
            state.steps, state.log = self.steps, self.log.settled()
            state.last_step_at = time.time() - (time.perf_counter() - self.last_tick)
            self.file.write()

    def before_exec(self) -> None:
        """The process becomes another program, and that is no death. No exit handler will run."""
        if self.steps or self.file.exists:
            if self.windows.is_safe_moment():
                self.windows.close(schema.EXIT)
            self.state.ended = schema.EXIT
            self.save()

    def exec_failed(self) -> None:
        if self.state.ended and not self.finished:
            self.state.ended = ""
            self.save()

    def finish(self, how: str) -> None:
        if self.finished:
            return
        self.finished = True
        if facts.is_loader_worker(self.torch) or (not self.file.exists and self.is_helper):
            self.file.remove()
            return
        try:
            if not facts.is_in_backward(self.torch):
                self.windows.close(how)
        finally:
            self._stop_clock(may_ask=how == schema.EXIT and self.samples.thread == thread.get_ident())
            facts.note_host_peak(self.state.facts)
            if how == schema.EXIT:
                facts.note_device_peak(self.torch, self.state.facts)
            self.state.ended, self.state.crashed = how, hasattr(sys, "last_value")
            self.save()
            sampling().finish()
