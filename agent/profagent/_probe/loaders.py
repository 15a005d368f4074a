"""Times the waits for a DataLoader, and the extra ones when it starts its workers anew."""

from __future__ import annotations

import weakref
from typing import Any, Callable

from . import settings
from .inspection import Inspection
from .originals import thread, time
from .patches import Bypass, Patcher
from .schema import WorkerRestarts
from .session import Session

Original = Callable[..., Any]


class _Waits(thread._local):
    """Per thread, because a prefetching thread's waits hold up no step."""

    seconds = 0.0  # Since the last step.
    restarted_at: float | None = None  # `seconds` before an epoch's workers were started, until its first batch.


class LoaderWaits:
    def __init__(
        self, session: Callable[[], Session | None], inspection: Inspection, in_call: Bypass, patcher: Patcher
    ) -> None:
        """`in_call` keeps the modules that a dataset runs from counting as steps."""
        self.session, self.inspection, self.in_call, self.patcher = session, inspection, in_call, patcher
        self.waits = _Waits()
        self.epoch_began = patcher.shield(self._epoch_began)
        self.first_batch_came = patcher.shield(self._first_batch_came)

    def install(self, dataloader: Any) -> None:
        self.patcher.replace(dataloader._BaseDataLoaderIter, "__next__", self._wait, self.in_call)
        self.patcher.replace(dataloader.DataLoader, "__iter__", self._start, self.in_call)

    def _wait(self, original: Original, source: Any) -> Any:
        began, waits = time.perf_counter(), self.waits
        try:
            self.in_call.active = True
            return original(source)
        finally:
            self.in_call.active = False
            waits.seconds += time.perf_counter() - began  # Also at an epoch's end, which waits for its workers to exit.
            if waits.restarted_at is not None:
                self.first_batch_came()

    def _start(self, original: Original, loader: Any) -> Any:
        before = self.waits.seconds
        batches = self._wait(original, loader)
        self.epoch_began(loader, batches, before)
        return batches

    def _epoch_began(self, loader: Any, batches: Any, waited_before: float) -> None:
        session = self.session()
        if session is not None and session.steps < 2:  # Later loaders are mostly for evaluation.
            settings.note_loader(loader, session.state.facts)
            self.inspection.batches = weakref.ref(batches)
        elif loader.num_workers and not getattr(loader, "persistent_workers", False):
            self.waits.restarted_at = waited_before

    def _first_batch_came(self) -> None:
        session, waits = self.session(), self.waits
        waited, waits.restarted_at = max(0.0, waits.seconds - (waits.restarted_at or 0.0)), None
        if session is not None:
            epochs, seconds = session.log.restarts
            session.log.restarts = WorkerRestarts(epochs + 1, round(seconds + waited, 4))
