"""What the CPUs that a process may use can do."""

from __future__ import annotations

from contextlib import suppress

from .originals import open
from .schema import Facts

_QUOTAS = (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"])


def _read(path: str) -> bytes:
    with open(path, "rb") as file:
        return bytes(file.read(8192))


def note(found: Facts) -> None:
    """Two hardware threads of one core compute no faster than one, and a container may have fewer than it sees."""
    with suppress(OSError):
        flags = _read("/proc/cpuinfo").split()
        if b"sse2" in flags:
            found.cpu_has_bf16 = b"avx512_bf16" in flags or b"amx_bf16" in flags
        siblings = "/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list"
        found.cores = len({_read(siblings.format(cpu)) for cpu in found.cpus})
    for names in _QUOTAS:
        with suppress(OSError, ValueError):
            quota, period = map(int, b" ".join(_read(f"/sys/fs/cgroup/{name}") for name in names).split())
            if quota > 0:
                found.cores = min(found.cores, max(1, quota // period))
