"""Times the waits for a DataLoader, and the extra ones when it starts its workers anew."""

from __future__ import annotations

import sys
import weakref
from typing import Any, Callable

from . import inputs, origins, settings, unseen
from .batch_costs import FIRST_BATCHES, SPACING, BatchCosts, tensors_in
from .device_clock import DeviceClock
from .inspection import Inspection
from .originals import thread, time
from .patches import Bypass, Patcher
from .schema import Loader, WorkerRestarts
from .session import Session

Original = Callable[..., Any]
MOST_LOADERS = 8


class _Visit:
    """What a step reads from a loader that the step before it left alone."""

    def __init__(self, record: Loader) -> None:
        self.batches_before, self.seconds, self.restarts = record.batches, 0.0, WorkerRestarts()


class _Waits(thread._local):
    """Per thread, because a prefetching thread's waits hold up no step."""

    def __init__(self) -> None:
        self.step = 1
        self.seconds = 0.0  # Since the last step.
        self.costs: BatchCosts | None = None  # Of the loader that is being called. A forked worker inherits it.
        self.visits: dict[BatchCosts | None, _Visit] = {}
        self.restarted_at: float | None = None  # `seconds` before an epoch's workers started, until its first batch.


class LoaderWaits:
    def __init__(
        self, session: Callable[[], Session | None], inspection: Inspection, in_call: Bypass, patcher: Patcher
    ) -> None:
        """`in_call` keeps the modules that a dataset runs from counting as steps."""
        self.session, self.inspection, self.in_call, self.patcher = session, inspection, in_call, patcher
        self.waits = _Waits()
        self.by_place: dict[object, BatchCosts] = {}
        self.iterated: weakref.WeakKeyDictionary[Any, BatchCosts] = weakref.WeakKeyDictionary()
        self.begun: weakref.WeakSet[Any] = weakref.WeakSet()
        self.loader_made, self.costs_of = patcher.shield(origins.note_loader), patcher.shield(self._costs_of)
        self.epoch_began, self.adopt = patcher.shield(self._epoch_began), patcher.shield(self._adopt)
        self.batch_timed = patcher.shield(self._batch_timed)
        self.loader_called = patcher.shield(self._loader_called)
        self.loader_returned = patcher.shield(DeviceClock.loader_returned)
        self.restarted = patcher.shield(self._restarted)

    def install(self, dataloader: Any) -> None:
        self.patcher.replace(dataloader._BaseDataLoaderIter, "__next__", self._next, self.in_call)
        for name in ("__iter__", "_get_iterator"):  # A subclass that keeps its workers may call only the second.
            self.patcher.replace(dataloader.DataLoader, name, self._start, self.in_call)
        self.patcher.replace(dataloader.DataLoader, "__init__", self._make)
        for name in ("_MapDatasetFetcher", "_IterableDatasetFetcher"):
            self.patcher.replace(getattr(dataloader._utils.fetch, name), "fetch", self._fetch)

    def step_ended(self, session: Session) -> float:
        """Gives the step's wait. A visit for more batches than the step learns from, as for validation, is a pause."""
        waits = self.waits
        waited, waits.seconds, waits.step = waits.seconds, 0.0, waits.step + 1
        while waits.visits:
            costs, visit = waits.visits.popitem()
            if costs and costs.record.batches - visit.batches_before > max(1, session.passes) and session.steps:
                costs.record.paused += visit.seconds
                costs.record.restarts = costs.record.restarts.plus(visit.restarts)
                session.log.set_apart(session.steps + 1, visit.seconds)
            else:
                session.log.restarts = session.log.restarts.plus(visit.restarts)
        return waited

    def _make(self, original: Original, *args: Any, **kwargs: Any) -> None:
        original(*args, **kwargs)
        self.loader_made(args[0], sys._getframe())

    def _costs_of(self, loader: Any) -> BatchCosts | None:
        made_at, persistent = origins.made_at.get(loader, []), bool(getattr(loader, "persistent_workers", False))
        record = Loader(made_at, int(loader.num_workers), bool(loader.pin_memory), persistent)
        record.is_stream = issubclass(type(loader.dataset), self.inspection.torch.utils.data.IterableDataset)
        return self._costs_like(record, type(loader.sampler).__name__)

    def _costs_like(self, record: Loader, sampler: str = "") -> BatchCosts | None:
        """One line may make the loaders for training and for validation. Only the first then shuffles."""
        key = *record.made_at, record.workers, sampler
        if key not in self.by_place and len(self.by_place) < MOST_LOADERS:
            self.by_place[key] = BatchCosts(record)
        return self.by_place.get(key)

    def _adopt(self, batches: Any) -> BatchCosts | None:
        """A library's own loader may make torch's iterator without a DataLoader."""
        costs = self._costs_like(Loader([], int(batches._num_workers), bool(batches._pin_memory), False))
        if costs is not None:
            self.iterated[batches] = costs
            costs.record.epochs += 1
        return costs

    def _fetch(self, original: Original, fetcher: Any, possibly_batched_index: Any) -> Any:
        costs, self.waits.costs = self.waits.costs, None  # A dataset may have a loader of its own.
        try:
            if costs is None:
                return original(fetcher, possibly_batched_index)
            return costs.make(original, fetcher, possibly_batched_index)
        finally:
            self.waits.costs = costs

    def _next(self, original: Original, batches: Any) -> Any:
        self.waits.costs = costs = self.iterated.get(batches) or self.adopt(batches)
        if costs is None:
            return self._wait(original, batches)
        record, before, inputs.loader_batch = costs.record, self.waits.seconds, costs.record.batch_size
        is_timed = 0 < record.batches < FIRST_BATCHES or record.batches % SPACING == 1
        cpu = time.thread_time() if is_timed else 0.0
        try:
            batch = self._wait(original, batches)
        except StopIteration:
            record.finished += 1
            if record.workers and not record.persistent:  # It has waited for them to exit.
                self.restarted(0, self.waits.seconds - before)
            raise
        record.batches, record.waited = record.batches + 1, record.waited + self.waits.seconds - before
        if is_timed:
            self.batch_timed(costs, time.thread_time() - cpu, batch)
        return batch

    def _wait(self, original: Original, source: Any) -> Any:
        clock = self.loader_called()
        began, waits = time.perf_counter(), self.waits
        costs = waits.costs
        if costs is not None:
            if costs.read_in < waits.step - 1:
                waits.visits[costs] = _Visit(costs.record)
            costs.read_in = waits.step
        try:
            self.in_call.active = True
            return original(source)
        finally:
            self.in_call.active = False
            waited = time.perf_counter() - began
            waits.seconds += waited
            if costs in waits.visits:
                waits.visits[costs].seconds += waited
            if clock is not None:
                self.loader_returned(clock, waited)
            if waits.restarted_at is not None:
                waited, waits.restarted_at = waits.seconds - waits.restarted_at, None
                self.restarted(1, waited)

    def _batch_timed(self, costs: BatchCosts, cpu: float, batch: Any) -> None:
        costs.took(cpu)
        if costs.record.timed == 1:
            tensors = tensors_in(batch, self.inspection.torch.Tensor)
            with unseen.no_modes(self.inspection.torch):
                costs.record.tensors, costs.record.on_device = len(tensors), any(each.is_cuda for each in tensors)
                costs.record.size = sum(int(each.numel()) * each.element_size() for each in tensors)
        session = self.session()
        if session is not None:
            session.log.loaders = [each.record for each in self.by_place.values()]

    def _loader_called(self) -> DeviceClock | None:
        session = self.session()
        if session is None or session.clock is None or session.samples.thread != thread.get_ident():
            return None
        session.clock.loader_called()
        return session.clock

    def _start(self, original: Original, loader: Any) -> Any:
        before, self.waits.costs = self.waits.seconds, self.costs_of(loader)
        batches = self._wait(original, loader)
        self.epoch_began(loader, batches, before)
        return batches

    def _epoch_began(self, loader: Any, batches: Any, waited_before: float) -> None:
        session, costs = self.session(), self.waits.costs
        if costs is not None:
            self.iterated[batches] = costs
            costs.record.objects += loader not in self.begun
            costs.record.datasets += costs.dataset != id(loader.dataset)
            costs.dataset = id(loader.dataset)
            self.begun.add(loader)
            # accelerate makes each loader anew, around a sampler of batches.
            size = loader.batch_size or getattr(loader.batch_sampler, "__dict__", {}).get("batch_size")
            costs.record.epochs, costs.record.batch_size = costs.record.epochs + 1, size if type(size) is int else 0
        if session is not None and session.steps < 2:  # Later loaders are mostly for evaluation.
            settings.note_loader(loader, session.state.facts)
            self.inspection.batches = weakref.ref(batches)
        elif loader.num_workers and not getattr(loader, "persistent_workers", False):
            self.waits.restarted_at = waited_before

    def _restarted(self, epochs: int, waited: float) -> None:
        session, waits = self.session(), self.waits
        if session is not None:
            holder = waits.visits.get(waits.costs) or session.log
            holder.restarts = holder.restarts.plus(WorkerRestarts(epochs, max(0.0, waited)))
            if epochs and holder is session.log:
                session.log.workers_restarted(session.steps + 1)
