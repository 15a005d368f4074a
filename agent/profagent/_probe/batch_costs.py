"""What it costs one DataLoader to make a batch, whether in this process or in a forked worker."""

from __future__ import annotations

import gc
import mmap
from types import FunctionType, ModuleType
from typing import Any, Callable

from .inspection import seconds_without_a_core
from .originals import open, time
from .schema import Loader

FIRST_BATCHES, SPACING = 8, 17  # After the first, only some are timed. A prime does not fall in step with the data.
MOST_OBJECTS = 500


def tensors_in(batch: Any, tensor: type) -> list[Any]:
    """Whatever kind of object holds them. None of the job's own code runs."""
    seen, waiting = {id(batch)}, [batch]
    for each in waiting:
        if not issubclass(type(each), (tensor, type, ModuleType, FunctionType)):
            new = {id(own): own for own in gc.get_referents(each)[: MOST_OBJECTS - len(seen)] if id(own) not in seen}
            seen.update(new)
            waiting += new.values()
    return [each for each in waiting if issubclass(type(each), tensor)]


def _bytes_read() -> int:
    """By this thread, from any file, also where the system has it cached."""
    try:
        with open("/proc/thread-self/io", "rb") as file:
            return int(file.read().split()[1])
    except (OSError, ValueError, IndexError):
        return 0


class BatchCosts:
    def __init__(self, record: Loader) -> None:
        self.record, self.calls = record, 0
        self.read_in = -1  # The latest step in which it was.
        self.dataset = 0  # The id of the latest epoch's.
        # Batches, CPU time, time asleep, bytes read and time in all. Forked workers share it; a race loses one batch.
        shared = memoryview(mmap.mmap(-1, mmap.PAGESIZE)).cast("d")
        self.sums = shared[:5]
        self.firsts = shared[5:10]  # A worker's first batch warms up, so these count only where there are no others.

    def make(self, fetch: Callable[..., Any], fetcher: Any, indices: Any) -> Any:
        self.calls += 1
        if (self.calls == 1 and not self.record.workers) or (self.calls > FIRST_BATCHES and self.calls % SPACING):
            return fetch(fetcher, indices)
        collate, stacking = fetcher.collate_fn, [0.0]

        def timed(samples: Any) -> Any:
            began = time.thread_time()
            batch = collate(samples)
            stacking[0] = time.thread_time() - began
            return batch

        # In a worker, torch's own function puts the batch into shared memory. That is a cost of having workers.
        is_hand_over = self.record.workers and getattr(collate, "__module__", "") == "torch.utils.data._utils.collate"
        read, queued, began, cpu = _bytes_read(), seconds_without_a_core(), time.perf_counter(), time.thread_time()
        fetcher.collate_fn = timed if is_hand_over else collate
        try:
            batch = fetch(fetcher, indices)
        finally:
            fetcher.collate_fn = collate
        cpu, wall = time.thread_time() - cpu, time.perf_counter() - began
        asleep = max(0.0, wall - cpu - (seconds_without_a_core() - queued))
        sums = self.firsts if self.calls == 1 else self.sums
        for at, amount in enumerate((1, cpu - stacking[0], asleep, max(0, _bytes_read() - read), wall)):
            sums[at] += amount
        return batch

    def took(self, cpu: float) -> None:
        """The CPU time in which the job took one batch from a worker."""
        record = self.record
        record.timed += 1
        record.taking += (cpu - record.taking) / record.timed
        made, computing, sleeping, read, wall = self.sums if self.sums[0] else self.firsts
        if made:
            record.first_wait = (computing + sleeping if self.sums[0] else wall) / made
            record.computing, record.sleeping, record.read = computing / made, sleeping / made, int(read / made)
