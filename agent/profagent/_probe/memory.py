"""How much memory the job can still take before it is killed."""

from __future__ import annotations

import ctypes
import re
import resource

from .originals import open, os

_PAGE = resource.getpagesize()
_NO_LIMIT = 1 << 60
# By cgroup version: where the memory controller is mounted, its limit, its usage, and its counts of cached files.
_V1 = "/sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes", r"total_(?:in)?active_file"
_V2 = "/sys/fs/cgroup", "memory.max", "memory.current", r"(?:in)?active_file"


def _read(path: str) -> str:
    try:
        with open(path, encoding="utf-8", errors="surrogateescape") as file:
            return file.read()
    except OSError:
        return ""


def _whole(text: str) -> int:
    return int(text) if text.strip().isdecimal() else 0


def _own_sizes() -> list[int]:
    return [int(pages) * _PAGE for pages in _read("/proc/self/statm").split()]


def resident() -> int:
    return _own_sizes()[1]


def peak() -> int:
    """Unlike `resident`, this keeps the GIL."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


class _HeapCounts(ctypes.Structure):
    _fields_ = [("counts", ctypes.c_uint * 10)]


def heap_in_use() -> int:
    """By glibc's malloc, modulo 2**32. Next to nothing where another allocator is preloaded."""
    mallinfo = ctypes.PyDLL(None).mallinfo
    mallinfo.restype = _HeapCounts
    counts = mallinfo().counts
    return int(counts[4] + counts[7]) % (1 << 32)


def give_back_free_heap() -> None:
    """glibc would keep what a window used for the rest of the job."""
    getattr(ctypes.CDLL(None), "malloc_trim", bool)(0)


def _slurm_limit() -> int:
    def number(name: str) -> int:
        return _whole(os.environ.get("SLURM_" + name, ""))

    by_cpu, by_gpu = number("MEM_PER_CPU") * number("CPUS_ON_NODE"), number("MEM_PER_GPU") * number("GPUS_ON_NODE")
    return (number("MEM_PER_NODE") or by_cpu or by_gpu) << 20


class MemoryLimits:
    def __init__(self) -> None:
        self.cgroups: list[tuple[int, str, str, str]] = []
        for controllers, path in re.findall(r"^\d+:([^:]*):(.*)$", _read("/proc/self/cgroup"), re.MULTILINE):
            if controllers and "memory" not in controllers.split(","):
                continue
            mount, limit_file, usage_file, cached = _V1 if controllers else _V2
            parts = path.rstrip("/").split("/")
            for folder in (mount + "/".join(parts[:depth]) for depth in range(1, len(parts) + 1)):
                limit = _whole(_read(f"{folder}/{limit_file}"))
                if 0 < limit < _NO_LIMIT:
                    self.cgroups.append((limit, f"{folder}/{usage_file}", f"{folder}/memory.stat", cached))

    def is_granted(self, sharers: int) -> bool:
        """Whether Slurm has set the headroom aside for the job. Under DefMemPerGPU no variable says."""
        by_cgroup = "SLURM_JOB_ID" in os.environ and any("slurm" in usage for _, usage, _, _ in self.cgroups)
        return by_cgroup or resident() * sharers < _slurm_limit()

    def headroom(self, sharers: int) -> float:
        """This process's part of what is free under the tightest limit, where `sharers` processes divide it."""
        virtual, own, _, _, _, data, _ = _own_sizes()
        shared = [int(size) << 10 for size in re.findall(r"MemAvailable: *(\d+)", _read("/proc/meminfo"))]
        for limit, usage_file, statistics_file, cached in self.cgroups:
            reclaimable = sum(map(int, re.findall(rf"^{cached} (\d+)$", _read(statistics_file), re.MULTILINE)))
            shared.append(limit - _whole(_read(usage_file)) + reclaimable)
        # Some sites enforce --mem by polling instead. A job that is past it shows that this one does not.
        granted = _slurm_limit()
        if own * sharers < granted and all(limit > granted for limit, *_ in self.cgroups):
            shared.append(granted - own * sharers)
        rooms = [room / sharers for room in shared]
        for kind, used in ((resource.RLIMIT_AS, virtual), (resource.RLIMIT_DATA, data)):
            limit = resource.getrlimit(kind)[0]
            rooms += [limit - used] * (limit != resource.RLIM_INFINITY)
        return min(rooms, default=_NO_LIMIT)
