"""Samples the job's processes and GPUs, in bounded space, and notices Pythons that run without the probe."""

import os
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import psutil

from .._archive.records import GpuSample, Sample, Samples
from .spool import Contents

T = TypeVar("T")

MAX_POINTS = 240
FIRST_INTERVAL = 0.5
# NVML's bits. A software power cap is left out: a healthy GPU under full load sits at it.
_THROTTLING = {0x20: "thermal", 0x40: "thermal", 0x80: "power", 0x08: "hardware"}


class Gpus:
    """No driver, MIG and unsupported calls are ordinary; each just leaves a gap."""

    def __init__(self) -> None:
        import pynvml

        self.nvml = pynvml
        self.asked: set[str] = set()
        self.handles: list[Any] = []
        self.names: list[str] = []
        self._ask(pynvml.nvmlInit)

    def follow(self, wanted: list[str]) -> list[str]:
        """Gives the UUIDs of all so far. Slurm's indices are NVML's, but CUDA's need not be, so others give a UUID."""
        nvml = self.nvml
        for name in wanted:
            if name not in self.asked:
                self.asked.add(name)
                find = nvml.nvmlDeviceGetHandleByIndex if name.isdecimal() else nvml.nvmlDeviceGetHandleByUUID
                if handle := self._ask(find, int(name) if name.isdecimal() else name):
                    self.handles.append(handle)
                    self.names.append(str(self._ask(nvml.nvmlDeviceGetUUID, handle) or "GPU"))
        return self.names

    def _ask(self, call: Callable[..., T], *args: Any) -> T | None:
        try:
            return call(*args)
        except self.nvml.NVMLError:
            return None

    def read(self) -> list[GpuSample]:
        nvml, samples = self.nvml, []
        for handle in self.handles:
            use, memory = (
                self._ask(nvml.nvmlDeviceGetUtilizationRates, handle),
                self._ask(nvml.nvmlDeviceGetMemoryInfo, handle),
            )
            milliwatts = self._ask(nvml.nvmlDeviceGetPowerUsage, handle)
            bits = self._ask(nvml.nvmlDeviceGetCurrentClocksThrottleReasons, handle) or 0
            reason = next((name for bit, name in _THROTTLING.items() if bits & bit), "")
            samples.append(GpuSample(use and use.gpu, memory and memory.used, milliwatts and milliwatts / 1000, reason))
        return samples


class Sampler:
    def __init__(self, contents: Contents, samples: Samples) -> None:
        self.contents, self.samples = contents, samples
        self.gpus: Gpus | None = None
        self.interval = max(
            FIRST_INTERVAL, (samples.points[-1].time - samples.points[0].time) / MAX_POINTS if samples.points else 0
        )
        self.last = 0.0
        self.cpu_seconds: dict[int, float] = {}
        # Bytes go by task, because Linux adds those of a child that ends to its parent's.
        self.moved: Counter[tuple[str, str]] = Counter()
        self.cpus: set[int] = set()
        self.sightings: dict[str, str] = {}

    def live_tasks(self) -> dict[str, int]:
        live = {}
        for task in self.contents.tasks.values():
            with suppress(psutil.Error):  # The time guards against a reused pid.
                if (pid := task.whole("pid")) and psutil.Process(pid).create_time() <= task.noted + 2:
                    live[task.name] = pid
        return live

    def sample(self, allocated: str) -> None:
        now = time.time()
        if now - self.last < self.interval or not (roots := self.live_tasks()):
            return
        if wanted := allocated.split(",") if allocated else self._gpus_in_use():
            self.gpus = self.gpus or Gpus()
            self.samples.gpus = self.gpus.follow(wanted)
        cpu_seconds, memory = {}, 0
        moved: Counter[tuple[str, str]] = Counter()
        for task, process in self._family(roots):
            with suppress(psutil.Error), process.oneshot():
                times = process.cpu_times()
                memory += process.memory_info().rss
                self.cpus.update(process.cpu_affinity())
                cpu_seconds[process.pid] = times.user + times.system
                io = process.io_counters()
                moved.update({(task, "read"): io.read_chars, (task, "written"): io.write_chars})
                if (
                    task not in self.sightings
                    and process.name().startswith("python")
                    and (why := self._lost_probe(process))
                ):
                    self.sightings[task] = why
        if self.last:
            grown = [sum(max(0, new - self.cpu_seconds.get(pid, 0)) for pid, new in cpu_seconds.items())]
            more = moved - self.moved
            grown += [sum(more[task, way] for task in roots) for way in ("read", "written")]
            cores, read, written = (round(amount / (now - self.last), 2) for amount in grown)
            self.samples.points.append(
                Sample(round(now, 2), cores, memory, read, written, self.gpus.read() if self.gpus else [])
            )
        self.last, self.cpu_seconds, self.samples.cpus = now, cpu_seconds, len(self.cpus)
        self.moved |= moved  # The highest so far, since a child that is not yet reaped counts nowhere.
        if len(self.samples.points) > MAX_POINTS:
            self.interval *= 2
            del self.samples.points[1::2]

    def _gpus_in_use(self) -> list[str]:
        """Without an allocation, as on a workstation, the job's GPUs are those that its ranks report."""
        return [f"GPU-{each.facts.device_uuid}" for each in self.contents.processes.values() if each.facts.device_uuid]

    @staticmethod
    def _family(roots: dict[str, int]) -> list[tuple[str, psutil.Process]]:
        children = defaultdict(list)
        for pid in psutil.pids():
            with suppress(psutil.Error, OSError):
                if pid != os.getpid() and os.stat(f"/proc/{pid}").st_uid == os.getuid():
                    children[psutil.Process(pid).ppid()].append(pid)
        family, queue = [], list(roots.items())
        for task, pid in queue:
            queue += [(task, child) for child in children.pop(pid, [])]
            with suppress(psutil.Error):
                family.append((task, psutil.Process(pid)))
        return family

    def _lost_probe(self, process: psutil.Process) -> str | None:
        spool, command = self.contents.spool, process.cmdline()
        if any("profagent" in word for word in command[1:4]):
            return None  # Our own wrapper.
        environment = process.environ()
        elsewhere = False
        with suppress(OSError):
            elsewhere = not os.path.samefile(f"/proc/{process.pid}/root", "/")
        if elsewhere and not (
            "PROFAGENT_SPOOL" in environment and os.path.exists(f"/proc/{process.pid}/root{spool.plan}")
        ):
            return "container"
        if environment and str(spool.probe) not in environment.get("PYTHONPATH", ""):
            return "image" if elsewhere else "pythonpath"
        return "pythonpath" if {"-I", "-E"} & set(command[1:3]) else None
