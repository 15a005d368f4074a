"""Asks torch what this process is, and how it is set up."""

from __future__ import annotations

import contextlib
import platform
import sys
from typing import Any, NamedTuple

from . import memory
from .originals import os, time
from .schema import Facts, ProcessState
from .weights import weights_of


class Identity(NamedTuple):
    rank: int
    world: int
    declared: bool


def _distributed(torch: Any) -> Any:
    module = getattr(torch, "distributed", None)
    return module if module is not None and module.is_available() and module.is_initialized() else None


def _number(name: str) -> int | None:
    value = os.environ.get(name, "")
    return int(value) if value.isdecimal() else None


def identity(torch: Any, task: str) -> Identity:
    group = _distributed(torch)
    if group:
        return Identity(group.get_rank(), group.get_world_size(), True)
    rank = _number("RANK")
    if rank is not None:
        return Identity(rank, _number("WORLD_SIZE") or 0, True)
    return Identity(int(task.rpartition(".")[2]), 0, False)


def note_identity(torch: Any, state: ProcessState) -> None:
    """A rank that has destroyed its process group keeps the number that it had there."""
    found = identity(torch, state.task)
    if found.declared or not state.declared:
        state.rank, state.world, state.declared = found


def is_loader_worker(torch: Any) -> bool:
    return torch.utils.data.get_worker_info() is not None


def is_in_backward(torch: Any) -> bool:
    graph_task = getattr(torch._C, "_current_graph_task_id", None)
    return graph_task is not None and graph_task() != -1


def is_capturing_graph(torch: Any) -> bool:
    try:
        return bool(torch.cuda.is_initialized() and getattr(torch.cuda, "is_current_stream_capturing", bool)())
    except Exception:  # After an error on the device, every CUDA call raises.
        return False


def accelerator(torch: Any) -> str | None:
    """The kind of device in use. ROCm goes by 'cuda'. Asking must not initialise one."""
    if "habana_frameworks.torch.core" in sys.modules:
        return "hpu"
    for kind in ("cuda", "xpu"):
        if getattr(getattr(torch, kind, None), "is_initialized", bool)():
            return kind
    return None


def has_weights(module: Any) -> bool:
    return next(weights_of(module), None) is not None


def note_host_peak(found: Facts) -> None:
    found.peak_host_bytes = memory.peak()


def note_process(torch: Any, state: ProcessState) -> None:
    """Call this on the training thread: the current device belongs to a thread."""
    found = state.facts
    found.python, found.torch = platform.python_version(), str(torch.__version__)
    found.cpus, found.threads = sorted(os.sched_getaffinity(0)), torch.get_num_threads()
    note_host_peak(found)
    group, kind = _distributed(torch), accelerator(torch)
    if group:
        found.backend = _backend(group, kind or "cpu")
    if kind:
        found.accelerator = kind
        try:
            _note_device(torch, getattr(torch, kind), state)
        except Exception:
            pass  # Each vendor and each allocator offers a different part of these calls.


def _backend(group: Any, kind: str) -> str:
    """After a bare init_process_group(), each kind of device has its own, as in "cpu:gloo,cuda:nccl"."""
    named = str(group.get_backend())
    if named == "undefined" and hasattr(group, "get_backend_config"):
        named = str(group.get_backend_config())
    by_kind = {device: backend for device, _, backend in (each.rpartition(":") for each in named.split(","))}
    return by_kind.get(kind) or next(iter(by_kind.values()))


def note_device_peak(torch: Any, found: Facts) -> None:
    """From any thread. It keeps the highest that it has seen, since a job may reset torch's figure."""
    kind = accelerator(torch)
    if kind:
        with contextlib.suppress(Exception):  # A pluggable allocator keeps no statistics.
            device = getattr(torch, kind)
            peaks = map(device.max_memory_allocated, range(device.device_count()))
            found.peak_device_bytes = int(max(found.peak_device_bytes, *peaks))


def index_in_use(device: Any) -> int:
    try:
        return max(range(device.device_count()), key=device.max_memory_reserved)
    except Exception:  # A pluggable allocator, such as RMM, keeps no statistics.
        return int(device.current_device())


def on_own_device(torch: Any) -> Any:
    """In a script that never calls set_device, the profiler's synchronize would make a context on GPU 0."""
    return torch.cuda.device(index_in_use(torch.cuda)) if torch.cuda.is_initialized() else contextlib.nullcontext()


def device_comes_to_rest(torch: Any, seconds: float) -> bool:
    """Waits so long at most. In mid-step, a synchronize could wait for ever for a peer that waits for this rank."""
    if not torch.cuda.is_initialized():
        return True
    deadline = time.monotonic() + seconds
    with contextlib.suppress(Exception):  # After an error on the device, every CUDA call raises.
        stream = torch.cuda.current_stream(index_in_use(torch.cuda))
        while not stream.query():
            if time.monotonic() >= deadline:
                return False
            time.sleep(0.001)
        return True
    return False


def _note_device(torch: Any, device: Any, state: ProcessState) -> None:
    visible = [device.get_device_properties(number) for number in range(device.device_count())]
    index, found = index_in_use(device), state.facts
    state.visible_gpus = [str(each.uuid) for each in visible if hasattr(each, "uuid")]
    found.device, found.device_uuid = str(visible[index].name), str(getattr(visible[index], "uuid", ""))
    found.runtime = str(getattr(torch.version, "hip", None) or torch.version.cuda or "")
    found.device_bytes = int(visible[index].total_memory)
    if torch.version.cuda:
        found.compute_major = int(getattr(visible[index], "major", 0))
    note_device_peak(torch, found)
