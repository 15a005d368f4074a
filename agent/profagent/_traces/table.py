"""The table of events that every reader gives. Times are in microseconds."""

import re
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]


class Kind(IntEnum):
    OPERATOR = 0
    ANNOTATION = 1
    STEP = 2
    LOADER = 3
    HOST_COLLECTIVE = 4
    RUNTIME = 5
    KERNEL = 6
    COLLECTIVE = 7
    COPY = 8
    MEMSET = 9
    GRAPH = 10


COMPUTE = (Kind.KERNEL, Kind.MEMSET, Kind.GRAPH)
ON_DEVICE = (*COMPUTE, Kind.COLLECTIVE, Kind.COPY)

_COLLECTIVE_KERNEL = re.compile(
    r"[nr]ccl\w*Kernel|^[nr]ccl|mscclKernel|nvshmem|deep_ep::|cross_device_reduce|oneccl|^hccl|^hcl"
    r"|(one|two)_?shot_?all_?reduce|multimem_all_",
    re.IGNORECASE,
)


def kernel_kind(name: str) -> Kind:
    return Kind.COLLECTIVE if _COLLECTIVE_KERNEL.search(name) else Kind.KERNEL


def host_kind(name: str, otherwise: Kind) -> Kind:
    if name.startswith("ProfilerStep#"):
        return Kind.STEP
    if name.startswith("enumerate(DataLoader)"):
        return Kind.LOADER
    return Kind.HOST_COLLECTIVE if name.startswith(("gloo:", "mpi:", "ucc:")) else otherwise


class Message(NamedTuple):
    """What a collective carried, where the trace says."""

    operation: str
    size: int
    group: int


@dataclass
class Trace:
    """A row per span. `label` indexes `names` and `kinds`; `lane`, a thread or stream, indexes `lanes`."""

    start: Floats
    end: Floats
    label: NDArray[np.int32]
    lane: NDArray[np.int32]
    link: NDArray[np.int64]  # Joins a runtime call to the device work that it launched; 0 for none.
    names: list[str]
    kinds: list[Kind]
    lanes: list[str]
    messages: dict[int, Message] = field(default_factory=dict)
    rank: int | None = None
    world: int = 0
    host: str = ""
    window: str = ""
    epoch_us: float = 0.0  # Added to a time, gives the time of day.
    facts: dict[str, Any] = field(default_factory=dict)
    inflated: bool = False  # Recorded with stacks or shapes, which slow the host several times over.
    whole_steps: int | None = None  # Where the probe counted them: a window that is cut short ends in part of a step.
    repairs: int = 0
    cut_off: bool = False

    def __post_init__(self) -> None:
        self.kind = np.array(self.kinds, np.uint8)[self.label]

    def rows(self, *kinds: Kind, named: str | None = None) -> Indices:
        search = re.compile(named or "").search
        wanted = [kind in kinds and bool(search(name)) for kind, name in zip(self.kinds, self.names, strict=True)]
        return np.flatnonzero(np.array(wanted, bool)[self.label])

    def name(self, row: int) -> str:
        return self.names[int(self.label[row])]


class Numbering(dict[Any, int]):
    """Numbers its keys in the order of first use."""

    def __missing__(self, key: Any) -> int:
        self[key] = number = len(self)
        return number
