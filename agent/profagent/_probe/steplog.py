"""Each step's length and loader wait, in bounded space. Times are in seconds, and steps count from 1.

A step that is far longer than its neighbours is kept apart, with its samples. Its cause is judged outside the job.
"""

from __future__ import annotations

from collections import defaultdict
from typing import TYPE_CHECKING, NamedTuple

from . import frames, sampler
from .schema import (
    LOADING,
    SUSPENDED,
    WARM_UP,
    Bucket,
    CpuUse,
    Garbage,
    Items,
    Loader,
    Log,
    Pause,
    PausedIn,
    Recorded,
    RepeatedLayer,
    WorkerRestarts,
)
from .step_samples import PAUSES, START_UP, THREAD_STATE, StepSamples

if TYPE_CHECKING:
    from .sampler import Table

MAX_BUCKETS = 256
MAX_WAITS = 1024
MAX_FUNCTIONS = 96
KEPT_STEPS = 3
WARM_UP_STEPS = 3
NEIGHBOURS = 8
LEAST_PAUSE = 0.1
LEAST_FUNCTION_SHARE = 0.1
MAX_TRIALS = MAX_ITEMS = MAX_RESTARTS = 256


class EndedStep(NamedTuple):
    wall: float
    loader: float = 0.0
    hidden: float = 0.0  # The part of the loader's wait in which the device had work.
    passes: int = 0  # Backward passes.
    ended: float = 0.0

    @property
    def per_pass(self) -> float:
        return (self.wall - self.loader + self.hidden) / max(1, self.passes)


class StepLog:
    def __init__(self, samples: StepSamples) -> None:
        self.samples = samples
        # The training thread only appends to `tail`; the watcher thread does the rest.
        self.tail: list[EndedStep] = []
        self.folded = 0
        self.before: list[float] = []
        self.width = 1
        self.buckets: list[Bucket] = []
        self.profiled_ranges: list[tuple[int, int]] = []
        self.disturbed: list[Recorded] = []
        self.pauses: dict[str, tuple[int, float]] = {}
        self.paused_in: dict[tuple[str, str], PausedIn] = {}
        self.phases: dict[int, str] = {}  # Of long steps whose samples are not settled yet.
        self.loading: dict[int, float] = {}  # By step: the part of its loader's wait that is a pause.
        self.trials: list[int] = []
        self.spoiled_windows: list[str] = []
        self.items: list[Items] = []
        self.cpu, self.garbage, self.restarts = CpuUse(), Garbage(), WorkerRestarts()
        self.early_cpu = self.cpu
        self.restarted_in: list[int] = []
        self.paused_after_restarts = 0.0
        self.loaders: list[Loader] = []
        self.optimizer_made_at: list[tuple[str, int, str]] = []
        self.model_made_at: list[tuple[str, int, str]] = []
        self.model_called_at: list[tuple[str, int, str]] = []
        self.unlearned_made_at: list[tuple[str, int, str]] = []
        self.cleared_pass_at: list[tuple[str, int, str]] = []
        self.single_calls_at: list[tuple[str, int, str]] = []
        self.evaluates_at: tuple[str, int, str] | None = None
        self.repeated: list[list[tuple[str, int, str]]] = []
        self.repeated_layers: list[RepeatedLayer] = []
        self.followed_seconds = 0.0
        self.by_device = False
        self.waits: list[float] = []

    def fold(self, everything: bool = False) -> None:
        """Moves steps into buckets. The newest wait for their neighbours, which tell a pause from a new pace."""
        tail = self.tail[:]
        self.samples.sort(self.folded + 1, [step.ended for step in tail])
        ready = len(tail) if everything else max(0, len(tail) - NEIGHBOURS)
        for number, step in enumerate(tail[: min(ready, MAX_WAITS - len(self.waits))], self.folded + 1):
            self.waits.append(round(max(0, step.loader - step.hidden - self.loading.get(number, 0)), 4))
        index = 0 if self.folded else 1  # The first step has no clear beginning, so it counts as start-up.
        while index < ready:
            number = self.folded + index + 1
            # The rest of a bucket at once, where nothing in it stands out: this runs under the job's GIL.
            run = tail[index : min(ready, index + self.width - number % self.width)]
            if len(run) > 1 and self._is_plain(number, run):
                wall, loader, hidden, passes, _ = map(sum, zip(*run))
                self._append(Bucket(number, len(run), wall, loader, 0.0, hidden, passes))
            else:
                for at, step in enumerate(run, index):
                    least = 0.0 if self.folded + at + 1 in self.loading else LEAST_PAUSE
                    self._add(self.folded + at + 1, step, self._excess(tail, at, least))
            index += len(run)
        self.before = [*self.before, *(step.per_pass for step in tail[max(0, ready - NEIGHBOURS) : ready])]
        self.before = self.before[-NEIGHBOURS:]
        self.folded += ready
        del self.tail[:ready]

    def _is_plain(self, first: int, run: list[EndedStep]) -> bool:
        last = first + len(run) - 1
        is_loading = bool(self.loading) and any(number in self.loading for number in range(first, last + 1))
        return max(run).wall <= LEAST_PAUSE and not self.is_disturbed(first, last) and not is_loading

    def set_apart(self, step: int, waited: float) -> None:
        """That step is then a pause, however short."""
        self.loading[step] = self.loading.get(step, 0.0) + waited

    def _excess(self, tail: list[EndedStep], at: int, least: float) -> float:
        step = tail[at]
        if step.wall <= least:
            return 0.0
        around = self.before[at:] if at < NEIGHBOURS else []
        around = sorted(around + [each.per_pass for each in tail[max(0, at - NEIGHBOURS) : at + NEIGHBOURS + 1]])
        usual = around[len(around) // 2]
        excess = (step.per_pass - usual) * max(1, step.passes)
        return excess if excess > least and (step.per_pass > 2 * usual or not least) else 0.0

    def holds_a_pause(self, number: int, wall: float) -> bool:
        """For the step that the host has just ended, under the profiler. One sample can stand for more than a step."""
        recent = sorted(self.before + [step.per_pass for step in self.tail[-2 * NEIGHBOURS :]])
        least = max(LEAST_PAUSE, recent[len(recent) // 2]) if recent else wall
        return wall > least and self.samples.seconds_unlike_a_step(number) > least

    def begin_trial(self, step: int) -> None:
        self.trials = [*self.trials[-MAX_TRIALS:], step]

    def workers_restarted(self, step: int) -> None:
        self.restarted_in = [*self.restarted_in[-MAX_RESTARTS:], step]

    def add_items(self, items: Items) -> None:
        self.items = [*self.items[-MAX_ITEMS:], items]

    def is_disturbed(self, low: int, high: int) -> bool:
        """The step after a window counts too: it waits for the slowest rank's export."""
        return any(first <= high and low <= last + 1 for first, last in self.profiled_ranges)

    def _seconds_not_from_profiling(self, number: int) -> float:
        """After a window, a wait for another rank's export stays at one line."""
        unlike = self.samples.seconds_unlike_a_step(number)
        if any(first <= number <= last for first, last in self.profiled_ranges):
            return unlike
        return max(unlike, self.samples.seconds_beside_the_heaviest_stack(number))

    def _add(self, number: int, step: EndedStep, excess: float) -> None:
        disturbed = self.is_disturbed(number, number)
        if excess and disturbed and self._seconds_not_from_profiling(number) < excess / 2:
            excess = 0.0
        if excess:
            self._pause(number, excess)
        if number in self.loading:
            kept = max(0.0, 1 - self.loading.pop(number) / (step.loader or 1))
            loading = (step.loader - step.hidden) * (1 - kept)
            self._pause(number, loading, LOADING)
            step, excess = step._replace(loader=step.loader * kept, hidden=step.hidden * kept), excess + loading
        if disturbed:
            self.disturbed.append(Recorded(number, step.wall - excess, step.loader, step.hidden, step.passes, excess))
        else:
            self._append(Bucket(number, 1, step.wall, step.loader, excess, step.hidden, step.passes))

    def _append(self, new: Bucket) -> None:
        self._merge(self.buckets, new)
        if len(self.buckets) > MAX_BUCKETS:
            self.width *= 2
            narrow, self.buckets = self.buckets, []
            for bucket in narrow:
                self._merge(self.buckets, bucket)

    def _merge(self, buckets: list[Bucket], new: Bucket) -> None:
        if buckets and buckets[-1].first // self.width == new.first // self.width:
            buckets[-1] = Bucket._make([buckets[-1].first, *map(sum, zip(buckets[-1][1:], new[1:]))])
        else:
            buckets.append(new)

    def _pause(self, number: int, excess: float, cause: str = "") -> None:
        table = self.samples.by_step.get(number, {})
        stopped = sum(seconds for (_, state), seconds in table.items() if state & THREAD_STATE == sampler.SUSPENDED)
        warms_up = any(first <= number < first + WARM_UP_STEPS for first in (1, *self.trials[-2:]))
        cause = SUSPENDED if stopped > excess / 2 else WARM_UP if warms_up else cause
        count, seconds = self.pauses.get(cause, (0, 0.0))
        self.pauses[cause] = count + 1, seconds + excess
        self.phases[number] = START_UP if cause == WARM_UP else PAUSES
        if not cause:
            self._note_functions(number, table)
            if number in self.restarted_in or number - 1 in self.restarted_in:
                self.paused_after_restarts += excess

    def _note_functions(self, step: int, table: Table) -> None:
        """Without what may be a wait for another rank's pause, which the loop's own function would hold too."""
        inside: dict[tuple[str, str], float] = defaultdict(float)
        for (stack, _), seconds in table.items():
            if frames.activity(stack) not in (frames.BACKWARD, frames.COMMUNICATION):
                for function in {frame[::2] for frame in stack}:
                    inside[function] += seconds
        least = LEAST_FUNCTION_SHARE * sum(table.values())
        for function, seconds in inside.items():
            if seconds >= least:
                before = self.paused_in.get(function) or PausedIn(*function, 0, 0.0)
                steps = (*before.steps, step)[-KEPT_STEPS:]
                self.paused_in[function] = PausedIn(*function, before.pauses + 1, before.seconds + seconds, steps)
        if len(self.paused_in) > MAX_FUNCTIONS:
            self.paused_in = dict(sorted(self.paused_in.items(), key=lambda each: -each[1].seconds)[:MAX_FUNCTIONS])

    def settled(self) -> Log:
        """The log as it would be if the job ended now."""
        self.fold()
        self.samples.settle(self.folded, self.phases, self.is_disturbed)
        self.phases = {}
        end = StepLog(self.samples)
        for name, value in vars(self).items():
            setattr(end, name, value.copy() if isinstance(value, (list, dict)) else value)
        end.fold(everything=True)
        self.samples.latest_phases = end.phases
        return Log(
            buckets=[Bucket._make(round(value, 6) for value in bucket) for bucket in end.buckets],
            disturbed=[Recorded._make(round(value, 6) for value in step) for step in end.disturbed],
            pauses=[Pause(cause, count, round(seconds, 4)) for cause, (count, seconds) in end.pauses.items()],
            paused_in=[each._replace(seconds=round(each.seconds, 3)) for each in end.paused_in.values()],
            savers=sorted(self.samples.savers),
            trials=end.trials,
            spoiled_windows=end.spoiled_windows,
            items=end.items,
            cpu=end.cpu,
            early_cpu=end.early_cpu,
            garbage=end.garbage,
            restarts=end.restarts,
            paused_after_restarts=round(end.paused_after_restarts, 4),
            loaders=end.loaders,
            optimizer_made_at=end.optimizer_made_at,
            model_made_at=end.model_made_at,
            model_called_at=end.model_called_at,
            unlearned_made_at=end.unlearned_made_at,
            cleared_pass_at=end.cleared_pass_at,
            single_calls_at=end.single_calls_at,
            evaluates_at=end.evaluates_at,
            repeated=list(self.repeated),
            repeated_layers=end.repeated_layers,
            followed_seconds=end.followed_seconds,
            by_device=end.by_device,
            device=self.samples.device,
            waits=end.waits,
        )
