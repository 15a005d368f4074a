"""Each step's wall time and loader wait, in bounded space. Times are in seconds, and steps count from 1."""

from __future__ import annotations

from .schema import Bucket, Log, Pause

MAX_BUCKETS = 256
MAX_PLACES = 32
WARM_UP_STEPS = 3
NEIGHBOURS = 8
LEAST_PAUSE = 0.1


class StepLog:
    def __init__(self) -> None:
        # The training thread only appends to `tail`; the watcher thread does the rest.
        self.tail: list[tuple[float, float]] = []
        self.folded = 0
        self.before: list[float] = []
        self.width = 1
        self.buckets: list[Bucket] = []
        self.profiled_ranges: list[tuple[int, int]] = []
        self.disturbed: list[tuple[int, float, float]] = []
        self.sightings: dict[int, list[tuple[str, str]]] = {}
        self.pauses: dict[tuple[str, str], list[float]] = {}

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
            if len(run) > 1 and max(run)[0] <= LEAST_PAUSE and not self._is_disturbed(step, step + len(run) - 1):
                walls, loaders = zip(*run)
                self._append(Bucket(step, len(run), sum(walls), sum(loaders), 0.0))
                index += len(run)
                continue
            for at, (wall, loader) in enumerate(run, offset + index):
                excess = 0.0
                if busy[at] > LEAST_PAUSE:
                    around = sorted(busy[max(0, at - NEIGHBOURS) : at + NEIGHBOURS + 1])
                    usual = around[len(around) // 2]
                    excess = busy[at] - usual if busy[at] > max(2 * usual, usual + LEAST_PAUSE) else 0.0
                self._add(self.folded + at - offset + 1, wall, loader, excess)
            index += len(run)
        self.before = busy[: offset + ready][-NEIGHBOURS:]
        self.folded += ready
        del self.tail[:ready]
        self.sightings = {step: seen for step, seen in self.sightings.items() if step > self.folded}

    def _is_disturbed(self, low: int, high: int) -> bool:
        """The step after a window counts too: it waits for the slowest rank's export."""
        return any(first <= high and low <= last + 1 for first, last in self.profiled_ranges)

    def _add(self, step: int, wall: float, loader: float, excess: float) -> None:
        disturbed = self._is_disturbed(step, step)
        if excess:
            seen = self.sightings.get(step) or [("", "")]
            cause, where = max(seen, key=seen.count)
            if disturbed and not cause:
                excess = 0.0
            else:
                self._pause("warm-up" if step <= WARM_UP_STEPS and cause != "checkpoint" else cause, where, excess)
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

    def _pause(self, cause: str, where: str, seconds: float) -> None:
        if (cause, where) not in self.pauses and len(self.pauses) >= MAX_PLACES:
            where = ""
        total = self.pauses.setdefault((cause, where), [0, 0.0])
        total[0] += 1
        total[1] += seconds

    def settled(self) -> Log:
        """The log as it would be if the job ended now."""
        self.fold()
        end = StepLog()
        for name, value in vars(self).items():
            setattr(end, name, value.copy() if isinstance(value, (list, dict)) else value)
        end.pauses = {place: total[:] for place, total in self.pauses.items()}
        end.fold(everything=True)
        return Log(
            [Bucket(b.first, b.steps, round(b.wall, 6), round(b.loader, 6), round(b.paused, 6)) for b in end.buckets],
            [(step, round(wall, 6), round(loader, 6)) for step, wall, loader in end.disturbed],
            [Pause(*place, int(times), round(seconds, 4)) for place, (times, seconds) in end.pauses.items()],
        )
