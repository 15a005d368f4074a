"""Takes a census of the GPU's memory: at the fullest moment of a few steps, and whenever memory runs out.

For those few steps, torch's allocator keeps a list of its events. Lines need a Python stack with each allocation, so
they are kept only for as long as that costs the job next to nothing.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from typing import Any, Callable

from . import blocks, facts, inputs, origins, tensor_owners, unseen
from .blocks import AFTER, BEFORE, Block
from .originals import thread, time
from .patches import Bypass, Patcher
from .schema import ACTIVATIONS, OTHER_TENSORS, PARAMETERS, Census, Items
from .session import Session
from .tensor_owners import Owners

MOST_EVENTS = 50_000
SETTLED_STEP = 2  # From its end on, the optimizer has its state and DDP its buckets.
GROWN = 1.25  # What steps leave behind has grown so much, so another one is followed.
MOST_FLOORS = 128
STACK_SECONDS = 6e-6  # For each allocation.
LAUNCHING_SLOWED = 0.25  # The most that stacks add to the time in which the device waits for the host.
FREE_SECONDS, SPARE_SHARE = 0.25, 0.005  # What stacks may cost, and likewise the censuses of a job that survives.


@dataclass
class FollowedStep:
    owned: dict[int, str]  # As it began.
    items: Items | None = None
    allocations_before_optimizer: int | None = None


class DeviceMemoryWatch:
    def __init__(self, torch: Any, session: Callable[[], Session | None], lines: bool) -> None:
        self.torch, self.session, self.lines = torch, session, lines
        self.is_ours = False  # The allocator is torch's own, and the job does not record its history.
        self.gave_way = False
        self.ours_is_calling, self.switching = Bypass(), thread.allocate_lock()
        self.followed: FollowedStep | None = None
        self.has_followed = self.has_cast = False
        self.followed_floor = 0
        self.standing: set[tuple[int, int]] = set()
        self.began, self.spent_on_failures = time.monotonic(), 0.0
        self.forks = 0  # Under way.
        self.options: dict[str, Any] = {"stacks": "python", "max_entries": MOST_EVENTS}

    def install(self, patcher: Patcher) -> None:
        give_way = patcher.shield(self._give_way)

        def job_records(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
            give_way()
            return original(*args, **kwargs)

        if self.torch.version.cuda or getattr(self.torch.version, "hip", None):
            for name in ("_cuda_record_memory_history", "_cuda_record_memory_history_legacy"):
                patcher.replace(self.torch._C, name, job_records, self.ours_is_calling)
            observer = patcher.shield(self._ran_out)
            self.torch.cuda._lazy_call(patcher.shield(lambda: self._device_started(observer)))

    def _device_started(self, observer: Callable[..., Any]) -> None:
        """Attaching before the allocator exists would crash."""
        cuda = self.torch.cuda
        if hasattr(cuda.memory, "_record_memory_history_impl") and cuda.get_allocator_backend() == "native":
            self.torch._C._cuda_attach_out_of_memory_observer(observer)
            # torch also hooks record_function. Only a global hook can be removed by another thread without a warning.
            if "global_record_annotations" in cuda.memory._record_memory_history_impl.__code__.co_varnames:
                self.options["global_record_annotations"] = True
            self.is_ours, self.began = not self.gave_way, time.monotonic()
            self._switch()

    def _switch(self) -> None:
        with self.switching:
            if not self.is_ours:
                return
            record, self.ours_is_calling.active = self.torch.cuda.memory._record_memory_history, True
            try:
                record(None)  # Forgets the events so far. Blocks keep their stacks.
                if (self.followed or self.lines) and not self.forks:
                    record("all" if self.followed else "state", context="alloc" if self.lines else None, **self.options)
            finally:
                self.ours_is_calling.active = False

    def before_fork(self) -> None:
        """In a child, each record_function would ask for the device, and print torch's complaint."""
        if self.followed is not None:  # Its events are lost, so a later step is followed.
            self.followed, self.followed_floor = None, 0
        self.forks += 1
        self._switch()

    def after_fork(self) -> None:
        self.forks -= 1
        self._switch()

    def in_forked_child(self) -> None:
        self.is_ours, self.forks, self.switching = False, 0, thread.allocate_lock()

    def _give_way(self) -> None:
        self.followed, self.lines, self.gave_way = None, False, True
        self._switch()
        self.is_ours = False

    def _statistics(self) -> dict[str, Any]:
        cuda = self.torch.cuda
        return dict(cuda.memory_stats_as_nested_dict(facts.index_in_use(cuda)))

    def _allocations(self) -> int:
        return int(self._statistics()["allocation"]["all"]["allocated"])

    def _uuid(self, device: int) -> str:
        return str(getattr(self.torch.cuda.get_device_properties(device), "uuid", ""))

    def look(self, session: Session) -> None:
        """From the watcher's thread."""
        cuda, found = self.torch.cuda, session.state.memory.device
        if not cuda.is_initialized() or not (self.is_ours or self.gave_way) or cuda.get_allocator_backend() != "native":
            return
        touched = filter(self.torch._C._cuda_hasPrimaryContext, range(cuda.device_count()))
        found.contexts = {self._uuid(device): cuda.memory_reserved(device) for device in touched}
        statistics = self._statistics()
        found.retries, found.failures = statistics["num_alloc_retries"], statistics["num_ooms"]
        found.most_reserved = max(found.most_reserved, statistics["reserved_bytes"]["all"]["peak"])
        elapsed, use = time.monotonic() - self.began, session.samples.device
        waiting = elapsed * use.idle / (use.idle + use.busy) if use.busy else elapsed
        cost = min(statistics["allocation"]["all"]["allocated"] * STACK_SECONDS, LAUNCHING_SLOWED * waiting)
        if self.lines and cost > FREE_SECONDS + SPARE_SHARE * elapsed and not self.followed:
            self.lines = False
            self._switch()

    @property
    def is_attentive(self) -> bool:
        return self.is_ours and (self.followed is not None or not self.has_followed)

    def _follow(self) -> None:
        with unseen.no_modes(self.torch):
            self.followed = FollowedStep(Owners(self.torch, facts.index_in_use(self.torch.cuda)).addresses())
        self.has_followed = True
        self._switch()

    def model_called(self, model: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if self.is_ours and not self.has_followed and facts.has_weights(model):
            session = self.session()
            if session is not None:
                session.state.memory.device.early_peak = self._statistics()["allocated_bytes"]["all"]["peak"]
            self._follow()
        if self.followed is not None and id(model) not in origins.modules:
            origins.modules.update((id(each), each) for each in model.modules())  # A copy registers no parameters.
        if self.followed is not None and self.followed.items is None and facts.has_weights(model):
            self.followed.items = self._items(model, args, kwargs)

    def _items(self, model: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Items | None:
        try:
            with unseen.no_modes(self.torch):
                return inputs.count(self.torch, model, args, kwargs, may_read=False)
        except Exception:  # A tensor's subclass may refuse any question.
            return None

    def backward_ended(self) -> None:
        if self.followed is not None:
            self.followed.allocations_before_optimizer = self._allocations()

    def step_ended(self, session: Session, next_is_inspected: bool) -> None:
        if not self.is_ours:
            return
        self.look(session)
        found, floor = session.state.memory.device, self._statistics()["allocated_bytes"]["all"]["current"]
        if found.floors and found.floors[-1][0] >= session.steps:  # The count has begun anew.
            found.floors, self.followed_floor = [], 0
        found.floors = [*found.floors[-MOST_FLOORS:], (session.steps, floor)]
        if self.followed is not None:
            census = self._census(session, facts.index_in_use(self.torch.cuda), session.steps, at_the_end=False)
            # The steps of a CUDA graph allocate nothing, and an epoch's last batch may be short.
            is_short = found.peak and census.samples < found.peak.samples == session.state.facts.batch_size
            is_usual = census.activations and not is_short
            found.peak = census if is_usual or found.peak is None else found.peak
            self.followed = None
            self._switch()
        if next_is_inspected and session.steps >= SETTLED_STEP and floor > GROWN * self.followed_floor:
            self.followed_floor = floor
            self._follow()

    def _sort(self, found: list[Block], known: Owners) -> None:
        """What a step makes and no owner claims is an activation, unless the optimizer made it."""
        followed = self.followed
        for block in found:
            if followed is not None:
                is_kept = block.born == BEFORE and block.died == AFTER
            else:
                is_kept = not self.has_followed or (block.address, block.size) in self.standing
            block.kind = OTHER_TENSORS if is_kept else ACTIVATIONS
        if followed is not None:
            made = [each for each in found if each.born != BEFORE]
            if followed.allocations_before_optimizer is not None:
                for block in made[max(0, len(made) - self._allocations() + followed.allocations_before_optimizer) :]:
                    block.kind = OTHER_TENSORS
            tensor_owners.mark((each for each in found if each.born == BEFORE), followed.owned)
        tensor_owners.mark((each for each in found if each.died == AFTER), known.addresses())
        casts = known.cast_sizes() if self.has_cast else Counter()
        for block in found:
            if block.kind == ACTIVATIONS and casts[block.size] > 0:
                block.kind, casts[block.size] = PARAMETERS, casts[block.size] - 1

    def _census(self, session: Session, device: int, step: int, at_the_end: bool) -> Census:
        torch, cuda = self.torch, self.torch.cuda
        snapshot = {"segments": cuda.memory_snapshot()} if self.gave_way else cuda.memory._snapshot()
        segments = blocks.segments_on(snapshot, device)
        events = snapshot["device_traces"][device] if self.followed is not None else []
        found = blocks.replay(segments, events)
        with unseen.no_modes(torch):
            known = Owners(torch, device)
            self._sort(found, known)
            census = blocks.count(
                found, len(events), tensor_owners.Describer(known.modules), len(events) if at_the_end else None
            )
            census.is_narrow = self.has_cast or any(each.element_size() < 4 for each in known.parameters)
            census.trained, census.state_to_come = known.trained_bytes(), known.state_to_come() if at_the_end else 0
        if not at_the_end:
            self.standing = {(each.address, each.size) for each in found if each.born == BEFORE and each.died == AFTER}
        census.step, census.gpu = step, self._uuid(device)
        census.reserved = sum(each["total_size"] for each in segments)
        census.expandable = any(each.get("is_expandable") for each in segments)
        census.capacity = cuda.get_device_properties(device).total_memory
        if not at_the_end and census.reserved:
            census.outside = max(0, census.capacity - cuda.mem_get_info(device)[0] - census.reserved)
        if self.followed is not None and self.followed.items is not None:
            items = self.followed.items
            census.samples, census.elements, census.batch = items.samples, items.elements, items.batch
        return census

    def _ran_out(self, device: int, wanted: int, limit: int, free: int) -> None:
        """torch calls this before it raises, on the thread that asked for the memory."""
        session, began = self.session(), time.monotonic()
        if session is None:
            return
        found = session.state.memory.device
        found.ran_out, found.failures = None, found.failures + 1
        if self.spent_on_failures > 4 * FREE_SECONDS + SPARE_SHARE * (began - self.began):
            return
        calls = [call for call in tensor_owners.calls_under_way() if facts.has_weights(call[0])]
        origins.modules.update((id(each), each) for model, _, _ in calls[:1] for each in model.modules())
        census = self._census(session, device, session.steps + 1, at_the_end=True)
        census.wanted, census.outside = wanted, max(0, census.capacity - free - census.reserved)
        census.limit = limit if limit < census.capacity else 0
        census.phase, census.progress = (
            self._phase(calls[0][0] if calls else None),
            tensor_owners.progress([call[0] for call in calls]),
        )
        items = self._items(*calls[0]) if calls and census.phase != "backward" else None
        if items is not None and not census.samples:
            census.samples, census.elements, census.batch = items.samples, items.elements, items.batch
        found.ran_out = census
        session.save()
        self.spent_on_failures += time.monotonic() - began

    def _phase(self, model: Any) -> str:
        if facts.is_in_backward(self.torch):
            return "backward"
        if not self.torch.is_grad_enabled():
            files = (frame.f_code.co_filename for frame in tensor_owners.callers())
            return "optimizer" if model is None and any("torch/optim/" in each for each in files) else "inference"
        return "evaluation" if model is not None and not model.training else "forward"
