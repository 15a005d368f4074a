"""Each step's wall time and loader wait, in bounded space. Times are in seconds, and steps count from 1."""

from __future__ import annotations

from dataclasses import replace

from . import frames, stacks
from .schema import Bucket, CpuUse, Garbage, Items, Log, Pause, WorkerRestarts
from .step_samples import EVALUATION, SUSPENDED, Part, StepSamples

MAX_BUCKETS = 256
MAX_PLACES = 32
WARM_UP_STEPS = 3
NEIGHBOURS = 8
LEAST_PAUSE = 0.1
MAX_TRIALS = MAX_ITEMS = 256


def _excess(busy: float, usual: float) -> float:
    return busy - usual if busy > max(2 * usual, usual + LEAST_PAUSE) else 0.0


class StepLog:
    def __init__(self, samples: StepSamples) -> None:
        self.samples = samples
        # The training thread only appends to `tail`; the watcher thread does the rest.
        self.tail: list[tuple[float, float]] = []
        self.folded = 0
        self.before: list[float] = []
        self.width = 1
        self.buckets: list[Bucket] = []
        self.profiled_ranges: list[tuple[int, int]] = []
        self.disturbed: list[tuple[int, float, float]] = []
        self.pauses: dict[object, Pause] = {}
        self.paused_steps: set[int] = set()
        self.trials: list[int] = []
        self.spoiled_windows: list[str] = []
        self.items: list[Items] = []
        self.cpu, self.garbage, self.restarts = CpuUse(), Garbage(), WorkerRestarts()

    def fold(self, everything: bool = False) -> None:
        """Moves steps into buckets. The newest wait for their neighbours, which tell a pause from a new pace."""
        tail = self.tail[:]
        ready = len(tail) if everything else max(0, len(tail) - NEIGHBOURS)
        busy = self.before + [wall - loader for wall, loader in tail]
        offset = len(self.before)
        index = 0 if self.folded else 1  # The first step has no clear beginning, so it counts as start-up.
        while index < ready:
            step = self.folded + index + 1
            # The rest of a bucket at once, where nothing in it stands out: this runs under the job's GIL.
            run = tail[index : min(ready, index + self.width - step % self.width)]
            if len(run) > 1 and max(run)[0] <= LEAST_PAUSE and not self.is_disturbed(step, step + len(run) - 1):
                walls, loaders = zip(*run)
                self._append(Bucket(step, len(run), sum(walls), sum(loaders), 0.0))
                index += len(run)
                continue
            for at, (wall, loader) in enumerate(run, offset + index):
                excess = 0.0
                if busy[at] > LEAST_PAUSE:
                    around = sorted(busy[max(0, at - NEIGHBOURS) : at + NEIGHBOURS + 1])
                    excess = _excess(busy[at], around[len(around) // 2])
                self._add(self.folded + at - offset + 1, wall, loader, excess)
            index += len(run)
        self.before = busy[: offset + ready][-NEIGHBOURS:]
        self.folded += ready
        del self.tail[:ready]

    def last_step_was_a_pause(self) -> bool:
        """For a step under the profiler, which is slow anyway."""
        *earlier, last = self.before + [wall - loader for wall, loader in self.tail[-2 * NEIGHBOURS :]] or [0.0]
        excess = _excess(last, sorted(earlier)[len(earlier) // 2]) if earlier else 0.0
        parts = self.samples.explain(self.folded + len(self.tail), excess) if excess else []
        return any(map(self.samples.is_unlike_a_step, parts))

    def begin_trial(self, step: int) -> None:
        self.trials = [*self.trials[-MAX_TRIALS:], step]

    def add_items(self, items: Items) -> None:
        self.items = [*self.items[-MAX_ITEMS:], items]

    def is_disturbed(self, low: int, high: int) -> bool:
        """The step after a window counts too: it waits for the slowest rank's export."""
        return any(first <= high and low <= last + 1 for first, last in self.profiled_ranges)

    def _add(self, step: int, wall: float, loader: float, excess: float) -> None:
        disturbed = self.is_disturbed(step, step)
        parts = self.samples.explain(step, excess) if excess else []
        if parts:
            self.paused_steps.add(step)  # Whatever held it up, its samples are not those of an ordinary step.
        if disturbed and not any(part.cause == EVALUATION or self.samples.is_unlike_a_step(part) for part in parts):
            parts, excess = [], 0.0
        warming_up = any(first <= step < first + WARM_UP_STEPS for first in (1, *self.trials[-2:]))
        for part in parts:
            set_up = warming_up and part.cause not in (frames.CHECKPOINT, SUSPENDED)
            self._pause(part._replace(cause="warm-up") if set_up else part, excess * part.share)
        if disturbed:
            self.disturbed.append((step, wall - excess, loader))
        else:
            self._append(Bucket(step, 1, wall, loader, excess))

    def _append(self, new: Bucket) -> None:
        self._merge(self.buckets, new)
        if len(self.buckets) > MAX_BUCKETS:
            self.width *= 2
            narrow, self.buckets = self.buckets, []
            for bucket in narrow:
                self._merge(self.buckets, bucket)

    def _merge(self, buckets: list[Bucket], new: Bucket) -> None:
        if buckets and buckets[-1].first // self.width == new.first // self.width:
            first, steps, wall, loader, paused = buckets[-1]
            buckets[-1] = Bucket(first, steps + new.steps, wall + new.wall, loader + new.loader, paused + new.paused)
        else:
            buckets.append(new)

    def _pause(self, part: Part, seconds: float) -> None:
        functions = tuple((part.stack[at][0], part.stack[at][2]) for at in frames.users_frames(part.stack))
        # A framework's loop has one line of the user's for all of its pauses, and tells them apart by their causes.
        key, stack = (part.cause, functions, stacks.users_line(part.stack)), part.stack
        if key not in self.pauses and len(self.pauses) >= MAX_PLACES:
            key, stack = (part.cause, (), ""), []
        pause = self.pauses.get(key) or Pause(part.cause, key[2], 0, 0.0, stack)
        longest = stack if seconds * pause.count >= pause.seconds else pause.stack
        self.pauses[key] = replace(
            pause, count=pause.count + 1, seconds=round(pause.seconds + seconds, 4), stack=longest
        )

    def settled(self) -> Log:
        """The log as it would be if the job ended now."""
        self.fold()
        self.samples.settle(self.folded, self.paused_steps)
        self.paused_steps = set()
        end = StepLog(self.samples)
        for name, value in vars(self).items():
            setattr(end, name, value.copy() if isinstance(value, (list, dict, set)) else value)
        end.fold(everything=True)
        self.samples.seem_paused = end.paused_steps
        return Log(
            [Bucket(b.first, b.steps, round(b.wall, 6), round(b.loader, 6), round(b.paused, 6)) for b in end.buckets],
            [(step, round(wall, 6), round(loader, 6)) for step, wall, loader in end.disturbed],
            list(end.pauses.values()),
            end.trials,
            end.spoiled_windows,
            end.items,
            end.cpu,
            end.garbage,
            end.restarts,
        )
