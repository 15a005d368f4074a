"""Asks torch what this process is, and how it is set up."""

from __future__ import annotations

import contextlib
import platform
import resource
import sys
from typing import Any, NamedTuple

from .originals import os
from .schema import ProcessState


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


def note_process(torch: Any, state: ProcessState) -> None:
    """Call this on the training thread: the current device belongs to a thread."""
    found = state.facts
    found.python, found.torch = platform.python_version(), str(torch.__version__)
    found.cpus, found.threads = sorted(os.sched_getaffinity(0)), torch.get_num_threads()
    found.peak_host_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    group = _distributed(torch)
    if group:
        found.backend = str(group.get_backend())
    kind = accelerator(torch)
    if kind:
        found.accelerator = kind
        try:
            _note_device(torch, getattr(torch, kind), state)
        except Exception:
            pass  # Each vendor and each allocator offers a different part of these calls.


def _index_in_use(device: Any) -> int:
    try:
        return max(range(device.device_count()), key=device.max_memory_reserved)
    except Exception:  # A pluggable allocator, such as RMM, keeps no statistics.
        return int(device.current_device())


def on_own_device(torch: Any) -> Any:
    """In a script that never calls set_device, the profiler's synchronize would make a context on GPU 0."""
    return torch.cuda.device(_index_in_use(torch.cuda)) if torch.cuda.is_initialized() else contextlib.nullcontext()


def _note_device(torch: Any, device: Any, state: ProcessState) -> None:
    visible = [device.get_device_properties(number) for number in range(device.device_count())]
    index, found = _index_in_use(device), state.facts
    state.visible_gpus = [str(each.uuid) for each in visible if hasattr(each, "uuid")]
    found.device, found.device_uuid = str(visible[index].name), str(getattr(visible[index], "uuid", ""))
    found.runtime = str(getattr(torch.version, "hip", None) or torch.version.cuda or "")
    found.device_bytes = int(visible[index].total_memory)
    found.peak_device_bytes = int(device.max_memory_allocated(index))
