"""Looks closely at a few steps: what the model is given, which settings are in force, and what the CPU does.

Those steps lie ever further apart, so a long job pays next to nothing, and they have the same numbers on every rank.
"""

from __future__ import annotations

import resource
import weakref
from contextlib import suppress
from math import isclose
from typing import Any

from . import facts, inputs, origins, sampler, settings, unseen
from .evaluations import Evaluations
from .originals import open, os, time
from .schema import CpuUse, Items
from .session import Session
from .weights import weights_of

SPACING = 8  # The next step to look at lies an eighth of the run ahead.
FIXED_INPUTS = 3  # A job that trains on all of its data may begin a step with its validation or test set.
MOST_READS = 4  # Of a step's inputs, whose values show the padding. On a GPU each is a wait.


def seconds_without_a_core() -> float:
    try:
        with open("/proc/thread-self/schedstat", "rb") as file:
            return int(file.read().split()[1]) / 1e9
    except (OSError, ValueError, IndexError):
        return 0.0


def _cpu_clocks() -> tuple[float, ...]:
    """In the order of CpuUse's sums."""
    usage = resource.getrusage(resource.RUSAGE_THREAD)
    return (
        time.perf_counter(),
        os.times().user,
        time.thread_time(),
        seconds_without_a_core(),
        usage.ru_stime,
        sampler.repeated_faults(usage),
    )


class Inspection:
    def __init__(self, torch: Any) -> None:
        self.torch = torch
        self.due = 0  # The step at whose end this has work to do.
        self.active = False
        self.model: Any = lambda: None
        self.calls: list[Items] = []
        self.counts: list[int] = []  # Of the calls in the latest steps that were looked at.
        self.batches: Any = lambda: None  # The training loader's iterator.
        self.clocks: tuple[int, float, tuple[float, ...]] | None = None  # With the step, and our stalls so far.
        self.machine_noted = False
        self.checksums: list[float] = []
        self.evaluations = Evaluations()
        self.evaluated: Any = lambda: None

    def model_called(self, session: Session, model: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        """Only the first model of a step counts. In training, a call without gradients is a teacher's or a test's.

        Gives whether this is its first call in the step.
        """
        torch = self.torch
        if not facts.has_weights(model):
            return False
        is_switched_off = self.evaluations.trains_in_training_mode and self.model() is model and not model.training
        if session.state.facts.trains and (is_switched_off or not torch.is_grad_enabled()):
            if self.model() is model and self.evaluations.wants(session.steps) and session.windows.current is None:
                with suppress(Exception), unseen.no_modes(torch):
                    call = self.evaluations.called(session.steps, self._fingerprint(args, kwargs))
                    session.log.evaluates_at = call or session.log.evaluates_at
            return False
        is_first = not self.calls
        if is_first:
            self.evaluations.trains_in_training_mode &= self.model() is model
            self.model = weakref.ref(model)
            self.evaluations.trained()
        elif self.model() is not model:
            return False
        self.evaluations.trains_in_training_mode |= bool(model.training)
        may_read = len(self.calls) < MOST_READS and session.windows.current is None
        try:
            with unseen.no_modes(torch):
                if is_first:
                    settings.note_model(model, session.state.facts)
                    learns = torch.is_grad_enabled() and next(weights_of(model)).requires_grad
                    session.state.facts.records_gradients = learns
                    session.log.model_made_at = origins.of_model(model)
                if is_first and may_read and not session.state.facts.inputs_change:
                    self._note_input(session, inputs.checksum(torch, args, kwargs))
                may_read = may_read and not facts.is_capturing_graph(torch)
                if is_first and may_read and not self.machine_noted:
                    session.state.facts.sparse_side = inputs.sparse_side(torch, model, (args, kwargs))
                items = inputs.count(torch, model, args, kwargs, may_read)
        except Exception:  # A tensor's subclass may refuse any question.
            return False
        if items is not None:
            self.calls.append(items)
        return is_first

    def _fingerprint(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> float | None:
        """Reading a device's tensor would wait for it, so that must be the very same one, unchanged."""
        first = inputs.first_on_a_device(self.torch, args, kwargs)
        if first is None:
            return inputs.checksum(self.torch, args, kwargs, thinned=True)
        whole = first if first._base is None else first._base
        if self.evaluated() is not whole:
            self.evaluated, self.evaluations.checksum = weakref.ref(whole), None
        return float(hash((first.storage_offset(), first._version)) % 9973 + 1)

    def _note_input(self, session: Session, checksum: float | None) -> None:
        if checksum is not None:
            if not any(isclose(checksum, each) for each in self.checksums):
                self.checksums.append(checksum)
            session.state.facts.inputs_change = len(self.checksums) > FIXED_INPUTS

    def backward_ended(self, session: Session) -> None:
        """A job can train without one of torch's optimizers. Its steps are then the model's calls."""
        model = self.model()
        with unseen.no_modes(self.torch):
            if model is not None and model.training and any(each.grad is not None for each in weights_of(model)):
                session.state.facts.trains = True

    def step_ended(self, session: Session) -> None:
        if self.active:
            self._record(session)
            self.due = session.steps + (session.steps - max(session.log.trials, default=0)) // SPACING
        self.active, inputs.loader_batch = session.steps >= self.due, 0
        if self.active and session.log.is_disturbed(session.steps + 1, session.steps + 1):
            self.active, self.due = False, session.steps + 1

    def begin_anew(self) -> None:
        """With another model, or a better marker of steps."""
        self.due, self.active, self.clocks, self.calls = 0, False, None, []
        self.evaluations, self.counts = Evaluations(), []

    def _record(self, session: Session) -> None:
        found, calls, self.calls = session.state.facts, self.calls, []
        settings.note_switches(self.torch, found)
        settings.note_workers(self.batches(), found)
        if not self.machine_noted and session.steps > 1:
            self.machine_noted = True
            settings.note_machine(self.torch, found)
        if calls:
            self.counts = counts = [*self.counts[-2:], len(calls)]  # The last step of an epoch may have fewer.
            found.micro_batches = sorted(counts)[1] if len(counts) == 3 else len(calls)
            session.log.add_items(self._sum(session.steps, calls))

    def note_clocks(self, session: Session) -> None:
        """Just before a step is counted, since a window may open then. So a job of few steps has some."""
        before, self.clocks = self.clocks, (session.steps + 1, session.state.stalled, _cpu_clocks())
        if before is not None and 1 < before[0] <= session.steps and before[1] == session.state.stalled:
            grown = session.steps + 1 - before[0], *(new - old for new, old in zip(self.clocks[2], before[2]))
            session.log.cpu = CpuUse._make(round(old + more, 4) for old, more in zip(session.log.cpu, grown))
            if not session.state.windows:
                session.log.early_cpu = session.log.cpu

    @staticmethod
    def _sum(step: int, calls: list[Items]) -> Items:
        """The calls that were read stand for the padding of the others."""
        _, samples, tokens, padding, elements, _ = map(sum, zip(*calls))
        read = sum(each.tokens + each.padding for each in calls[:MOST_READS])
        all_padding = round(padding * (tokens + padding) / read) if read else 0
        return Items(step, samples, tokens + padding - all_padding, all_padding, elements, calls[0].batch)
