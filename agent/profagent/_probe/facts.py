"""What the process is, and what makes a fix exact."""

from __future__ import annotations

import contextlib
import os
import platform
import resource
import sys
from typing import Any


def _distributed(torch: Any) -> Any:
    module = getattr(torch, "distributed", None)
    return module if module is not None and module.is_available() and module.is_initialized() else None


def _number(name: str) -> int | None:
    value = os.environ.get(name, "")
    return int(value) if value.isdecimal() else None


def identity(torch: Any) -> dict[str, Any]:
    """`declared` tells a rank that a launcher numbered from a process that only has its Slurm task's number."""
    group = _distributed(torch)
    if group:
        return {"rank": group.get_rank(), "world": group.get_world_size(), "declared": True}
    rank = _number("RANK")
    if rank is not None:
        return {"rank": rank, "world": _number("WORLD_SIZE") or 0, "declared": True}
    return {"rank": int(os.environ["PROFAGENT_TASK"].rpartition(".")[2]), "world": 0, "declared": False}


def is_loader_worker(torch: Any) -> bool:
    return torch.utils.data.get_worker_info() is not None


def is_in_backward(torch: Any) -> bool:
    graph_task = getattr(torch._C, "_current_graph_task_id", None)
    return graph_task is not None and graph_task() != -1


def is_capturing_graph(torch: Any) -> bool:
    return bool(torch.cuda.is_initialized() and getattr(torch.cuda, "is_current_stream_capturing", bool)())


def accelerator(torch: Any) -> str | None:
    """The kind of device in use. ROCm goes by 'cuda'. Asking must not initialise one."""
    if "habana_frameworks.torch.core" in sys.modules:
        return "hpu"
    for kind in ("cuda", "xpu"):
        if getattr(getattr(torch, kind, None), "is_initialized", bool)():
            return kind
    return None


def of_process(torch: Any) -> dict[str, Any]:
    """Call this on the training thread: the current device belongs to a thread."""
    found: dict[str, Any] = {
        "python": platform.python_version(),
        "torch": str(torch.__version__),
        "cpus": sorted(os.sched_getaffinity(0)),
        "threads": torch.get_num_threads(),
        "peak_host_bytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024,
    }
    group = _distributed(torch)
    if group:
        found["backend"] = str(group.get_backend())
    kind = accelerator(torch)
    if kind:
        found["accelerator"] = kind
        try:
            found.update(_of_device(torch, getattr(torch, kind)))
        except Exception:
            pass  # Each vendor offers a different part of these calls.
    return found


def _index_in_use(device: Any) -> int:
    return max(range(device.device_count()), key=device.max_memory_reserved)


def on_own_device(torch: Any) -> Any:
    """In a script that never calls set_device, the profiler's synchronize would make a context on GPU 0."""
    return torch.cuda.device(_index_in_use(torch.cuda)) if torch.cuda.is_initialized() else contextlib.nullcontext()


def _of_device(torch: Any, device: Any) -> dict[str, Any]:
    index = _index_in_use(device)
    properties = device.get_device_properties(index)
    return {
        "device": properties.name,
        "device_uuid": str(getattr(properties, "uuid", "")),
        "runtime": str(getattr(torch.version, "hip", None) or torch.version.cuda or ""),
        "device_bytes": properties.total_memory,
        "peak_device_bytes": device.max_memory_allocated(index),
    }


def of_loader(loader: Any) -> dict[str, Any]:
    batch = loader.batch_size
    return {
        "loader_workers": int(loader.num_workers),
        "pin_memory": bool(loader.pin_memory),
        "persistent_workers": bool(getattr(loader, "persistent_workers", False)),
        "batch_size": None if batch is None else int(batch),
    }
