"""Sorts the training thread's stack samples by the kind of step in which they fell."""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict, deque
from typing import TYPE_CHECKING, Any, Callable, NamedTuple

from . import frames, sampler
from .originals import thread, time
from .schema import DeviceUse

if TYPE_CHECKING:
    from .sampler import Stack, Table

START_UP, STEPS, PAUSES, END = sampler.MAIN, "steps", "pauses", "end"
# Added to a sample's state, where the device could be asked.
DEVICE_BUSY, DEVICE_IDLE = 8, 16
THREAD_STATE = DEVICE_BUSY - 1
_DEVICE_STATES = {True: DEVICE_BUSY, False: DEVICE_IDLE, None: 0}
KEPT_STRETCHES = 4
MOST_UNSORTED = 512
MOST_SAVERS = 16
LATE_SECONDS = 0.1  # A sample that was held up for longer shows what ended just before it.
ENOUGH_ORDINARY_SECONDS = 0.3
_NEVER_ORDINARY = (frames.COMPILE, frames.CHECKPOINT, frames.LOGGING)


def _merge(table: Table, into: Table) -> None:
    for key, seconds in table.items():
        sampler.add(into, key, seconds)


class _Unsorted(NamedTuple):
    at: float
    on_host: int  # The step.
    key: tuple[Stack, int]
    seconds: float
    held_up: tuple[float, float]  # From when it was due, to when it was taken.


class StepSamples:
    """A sample belongs to the step that the device was in, which may be many steps behind the host's."""

    def __init__(self, process: str, lock: Any, current_step: Callable[[], int]) -> None:
        self.process, self.lock, self.current_step = process, lock, current_step
        self.thread = thread.get_ident()  # The one that makes the steps.
        self.now = time.perf_counter
        self.device_has_work: Callable[[], bool | None] = lambda: None
        self.device_idle_during: Callable[[list[tuple[float, float]]], float] = lambda spans: 0.0
        self.device_state = 0  # For the next sample.
        self.unsorted: deque[_Unsorted] = deque()
        self.by_step: dict[int, Table] = {}  # Until it is known whether the step was a long one.
        self.latest_phases: dict[int, str] = {}  # Of those, as far as is known.
        self.savers: set[tuple[str, str]] = set()
        self.start_up: Table = {}
        self.pauses: Table = {}
        self.ordinary: dict[int, Table] = {}  # By the first step of a stretch. Each is twice as long as the one before.
        self.device = DeviceUse()

    def ask_device(self) -> None:
        """Before the stacks are read: that holds up the host for long enough to let a short queue run dry."""
        self.device_state = _DEVICE_STATES[self.device_has_work()]

    def add(self, key: tuple[Stack, int], seconds: float, held_up: float = 0.0) -> None:
        """The sample was `held_up` for so long after it was due."""
        now = self.now()
        at, step = now - (held_up / 2 if held_up > LATE_SECONDS else 0), self.current_step()
        key = key[0], key[1] | self.device_state
        with self.lock:
            self.unsorted.append(_Unsorted(at, step, key, seconds, (now - held_up, now)))
            if len(self.unsorted) > MOST_UNSORTED:
                self._sort_oldest(self.unsorted[0].on_host)

    def _sort_oldest(self, step: int) -> None:
        """Native code that keeps the GIL holds a sample up. The device may have run dry only towards its end."""
        _, _, (stack, state), seconds, (due, taken) = self.unsorted.popleft()
        table = self.by_step.setdefault(step, {})
        if state & DEVICE_IDLE and taken - due > sampler.HELD_UP:
            idle = min(seconds, self.device_idle_during([(due, taken)]))
            if idle < taken - due:
                sampler.add(table, (stack, state & THREAD_STATE | DEVICE_BUSY), seconds - idle)
                seconds = idle
        sampler.add(table, (stack, state), seconds)

    def sort(self, first: int, ends: list[float]) -> None:
        """`ends` has the times at which the steps from `first` on ended, as far as the device has come."""
        while self.unsorted:
            at, on_host = self.unsorted[0][:2]
            on_device = first + bisect_left(ends, at)
            if on_device == first + len(ends) < on_host:
                return
            self._sort_oldest(min(on_device, on_host))

    def note_save(self, stack: frames.Stack) -> None:
        with self.lock:
            if len(self.savers) < MOST_SAVERS:
                self.savers.update((stack[at][0], stack[at][2]) for at in frames.users_frames(stack)[:1])

    def count_anew(self) -> None:
        """All that came before a better marker of steps was start-up."""
        while self.unsorted:
            self._sort_oldest(1)
        for table in (*self.by_step.values(), *self.ordinary.values(), self.pauses):
            _merge(table, self.start_up)
        self.by_step, self.ordinary, self.pauses, self.device = {}, {}, {}, DeviceUse()

    def settle(self, up_to: int, phases: dict[int, str], is_recorded: Callable[[int, int], bool]) -> None:
        """`phases` has those of the steps that were not ordinary."""
        for step in sorted(step for step in self.by_step if step <= up_to):
            table, phase = self.by_step.pop(step), START_UP if step == 1 else phases.get(step, STEPS)
            if phase != STEPS:
                _merge(table, self.start_up if phase == START_UP else self.pauses)
                continue
            stretch = self.ordinary.setdefault(1 << (step.bit_length() - 1), {})
            # Profiling slows the host, so whether the device then waits says nothing of the job.
            kept = THREAD_STATE if is_recorded(step, step) else -1
            for (stack, state), seconds in table.items():
                sampler.add(stretch, (stack, state & kept), seconds)
                busy, idle = (seconds if state & kept & flag else 0.0 for flag in (DEVICE_BUSY, DEVICE_IDLE))
                self.device = DeviceUse(self.device.busy + busy, self.device.idle + idle)
            if len(self.ordinary) > KEPT_STRETCHES:
                first, second = sorted(self.ordinary)[:2]
                _merge(self.ordinary.pop(second), self.ordinary[first])

    def _with_unsorted(self) -> dict[int, Table]:
        by_step = {step: dict(table) for step, table in self.by_step.items()}
        for _, step, key, seconds, _ in self.unsorted:
            sampler.add(by_step.setdefault(step, {}), key, seconds)
        return by_step

    def tables(self) -> list[tuple[str, int, Table]]:
        with self.lock:
            phases = {**self.latest_phases, self.current_step(): END, 1: START_UP}
            found = [(START_UP, 0, dict(self.start_up)), (PAUSES, 0, dict(self.pauses))]
            found += [(STEPS, first, dict(table)) for first, table in self.ordinary.items()]
            return found + [(phases.get(step, STEPS), step, table) for step, table in self._with_unsorted().items()]

    def seconds_beside_the_heaviest_stack(self, step: int) -> float:
        by_stack: dict[Stack, float] = defaultdict(float)
        for (stack, _), seconds in self._with_unsorted().get(step, {}).items():
            by_stack[stack] += seconds
        return sum(by_stack.values()) - max(by_stack.values(), default=0)

    def seconds_unlike_a_step(self, step: int) -> float:
        """At lines that ordinary steps never run. Under the profiler, only that tells a pause from a slow step."""
        tables = list(self.ordinary.values())
        knows_steps = sum(sum(table.values()) for table in tables) >= ENOUGH_ORDINARY_SECONDS
        known = {frame for table in tables for seen, _ in table for frame in seen}
        savers = self.savers - {frame[::2] for frame in known} if known else set()

        def is_unlike(stack: Stack, state: int) -> bool:
            if state & THREAD_STATE == sampler.SUSPENDED or frames.activity(stack) in _NEVER_ORDINARY:
                return True
            if any(frame[::2] in savers for frame in stack):
                return True
            return knows_steps and any(frame not in known for frame in frames.outside_libraries_work(stack))

        return sum(seconds for key, seconds in self._with_unsorted().get(step, {}).items() if is_unlike(*key))
