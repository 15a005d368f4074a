"""Sorts the training thread's stack samples by the kind of step in which they fell, and explains pauses by them."""

from __future__ import annotations

from collections import defaultdict, deque
from typing import TYPE_CHECKING, Any, Callable, NamedTuple

from . import frames, sampler
from .frames import Frame
from .originals import thread

if TYPE_CHECKING:
    from .sampler import Stack, Table

START_UP, STEPS, PAUSES, END = sampler.MAIN, "steps", "pauses", "end"
EVALUATION, SUSPENDED = "evaluation", "suspended"
KEPT_STRETCHES = 4
LEAST_PART = 0.25
ENOUGH_ORDINARY_SECONDS = 0.3
_OWN_CAUSE = (frames.COMPILE, frames.CHECKPOINT, frames.LOGGING)
_TRAINING = (frames.BACKWARD, frames.OPTIMIZER)


class Part(NamedTuple):
    """Of one paused step, which may hold both an evaluation and a checkpoint."""

    cause: str
    stack: list[Frame]
    share: float


def _merge(table: Table, into: Table) -> None:
    for key, seconds in table.items():
        sampler.add(into, key, seconds)


def _common_stack(table: Table) -> list[Frame]:
    """The frames that hold most of the time, innermost first. What a model or a loader calls, steps call too."""
    rest = [(stack[::-1], seconds) for (stack, _), seconds in table.items()]
    half, common = sum(table.values()) / 2, []
    for depth in range(sampler.MAX_DEPTH):
        by_function: dict[tuple[str, str], list[tuple[Stack, float]]] = defaultdict(list)
        for stack, seconds in rest:
            if depth < len(stack):
                by_function[stack[depth][0], stack[depth][2]].append((stack, seconds))
        rest = max(by_function.values(), key=lambda group: sum(seconds for _, seconds in group), default=[])
        by_line: dict[Frame, float] = defaultdict(float)
        for stack, seconds in rest:
            by_line[stack[depth]] += seconds
        if sum(by_line.values()) <= half:
            break
        common.append(max(by_line, key=by_line.__getitem__))
        if frames.activity(common[-1:]) in (frames.MODEL, frames.LOADER):
            break
    return common[::-1]


def _activity_shares(table: Table) -> dict[str, float]:
    shares: dict[str, float] = defaultdict(float)
    whole = sum(table.values())
    for (stack, state), seconds in table.items():
        shares[frames.activity(stack) or (frames.WAITING if state == sampler.IDLE else "")] += seconds / whole
    return shares


class StepSamples:
    def __init__(self, process: str, lock: Any, current_step: Callable[[], int]) -> None:
        self.process, self.lock, self.current_step = process, lock, current_step
        self.thread = thread.get_ident()  # The one that makes the steps.
        self.trains = False
        self.by_step: dict[int, Table] = {}  # Until it is known whether the step was a pause.
        self.seem_paused: set[int] = set()  # Among those.
        # Matched to steps by their lengths: the job can make further steps before the sampler wakes.
        self.suspensions: deque[float] = deque(maxlen=8)
        self.savers: deque[tuple[int, Frame]] = deque(maxlen=64)  # Steps with a checkpoint, and the user's call of it.
        self.start_up: Table = {}
        self.pauses: Table = {}
        self.ordinary: dict[int, Table] = {}  # By the first step of a stretch. Each is twice as long as the one before.

    def add(self, key: tuple[Stack, int], seconds: float) -> None:
        with self.lock:
            if key[1] == sampler.SUSPENDED:
                self.suspensions.append(seconds)
            else:
                sampler.add(self.by_step.setdefault(self.current_step(), {}), key, seconds)

    def note_save(self, stack: frames.Stack) -> None:
        with self.lock:
            self.savers.extend((self.current_step(), stack[at]) for at in frames.users_frames(stack)[:1])

    def count_anew(self) -> None:
        """All that came before a better marker of steps was start-up."""
        for table in (*self.by_step.values(), *self.ordinary.values(), self.pauses):
            _merge(table, self.start_up)
        self.by_step, self.ordinary, self.pauses = {}, {}, {}

    def settle(self, up_to: int, paused: set[int]) -> None:
        for step in sorted(step for step in self.by_step if step <= up_to):
            table = self.by_step.pop(step)
            if step == 1 or step in paused:
                _merge(table, self.start_up if step == 1 else self.pauses)
                continue
            _merge(table, self.ordinary.setdefault(1 << (step.bit_length() - 1), {}))
            if len(self.ordinary) > KEPT_STRETCHES:
                first, second = sorted(self.ordinary)[:2]
                _merge(self.ordinary.pop(second), self.ordinary[first])

    def tables(self) -> list[tuple[str, int, Table]]:
        with self.lock:
            current = self.current_step()
            found = [(START_UP, 0, self.start_up), (PAUSES, 0, self.pauses)]
            found += [(STEPS, first, table) for first, table in self.ordinary.items()]
            for step, table in self.by_step.items():
                later = END if step == current else PAUSES if step in self.seem_paused else STEPS
                found.append((START_UP if step == 1 else later, step, table))
            return [(phase, first, dict(table)) for phase, first, table in found]

    def explain(self, step: int, excess: float) -> list[Part]:
        if any(abs(excess - seconds) < 0.25 * seconds for seconds in self.suspensions):
            return [Part(SUSPENDED, [], 1.0)]
        groups: dict[str, Table] = defaultdict(dict)
        for (stack, state), seconds in self.by_step.get(step, {}).items():
            activity = frames.activity(stack)
            groups[activity if activity in _OWN_CAUSE else ""][stack, state] = seconds
        seconds_of = {cause: sum(table.values()) for cause, table in groups.items()}
        notable = [cause for cause in groups if seconds_of[cause] >= LEAST_PART * max(seconds_of.values())]
        total = sum(seconds_of[cause] for cause in notable)
        stacks = {cause: _common_stack(groups[cause]) for cause in (notable if total else ())}
        parts = [
            Part(cause or self._cause_of(groups[cause], stack), stack, seconds_of[cause] / total)
            for cause, stack in stacks.items()
        ]
        parts = [each._replace(cause=frames.CHECKPOINT) if self._is_of_saving(step, each) else each for each in parts]
        return parts or [Part("", [], 1.0)]

    def _is_of_saving(self, step: int, part: Part) -> bool:
        """A function that saves may spend most of its time on something else, such as syncing or uploading the file."""
        savers = {(path, function) for saved_in, (path, _, function) in list(self.savers) if saved_in == step}
        if not savers or part.cause not in ("", frames.WAITING):
            return False
        in_steps = {(frame[0], frame[2]) for table in self.ordinary.values() for stack, _ in table for frame in stack}
        own = [(part.stack[at][0], part.stack[at][2]) for at in frames.users_frames(part.stack)]
        return bool(savers & (set(own[:1]) | (set(own) - in_steps)))

    def _cause_of(self, table: Table, common: list[Frame]) -> str:
        """An evaluation runs the model and never learns. A sleep shows only in that no CPU time is used."""
        shares = _activity_shares(table)
        # A short pause is little longer than the ordinary work of its step, so its own function is judged first.
        for path, _, function in (common[at] for at in frames.users_frames(common)[:1]):
            inside = {
                key: seconds for key, seconds in table.items() if (path, function) in {each[::2] for each in key[0]}
            }
            own = _activity_shares(inside)
            if own[frames.WAITING] > 0.5 and not own[frames.MODEL]:
                return frames.WAITING
        if self.trains and shares[frames.MODEL] >= 0.1 > sum(shares[each] for each in _TRAINING):
            return EVALUATION
        return frames.WAITING if shares[frames.WAITING] > 0.75 else ""

    def is_unlike_a_step(self, part: Part) -> bool:
        """For a step that is slow under the profiler: whether that has a cause of the job's own."""
        return part.cause in (*_OWN_CAUSE, SUSPENDED) or self._is_new(part.stack)

    def _is_new(self, stack: frames.Stack) -> bool:
        """Whether it holds a line, outside the model, that ordinary steps have never been seen in."""
        tables = list(self.ordinary.values())
        if sum(sum(table.values()) for table in tables) < ENOUGH_ORDINARY_SECONDS:
            return False
        known = {frame for table in tables for seen, _ in table for frame in seen}
        return any(stack[at] not in known for at in range(len(stack)) if not frames.activity(stack[at:]))
