"""The table of events that every reader gives, and the links between its rows. Times are in microseconds."""

import re
from contextlib import suppress
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from . import links
from .links import NO_ROW, Floats, Indices


class Kind(IntEnum):
    OPERATOR = 0
    ANNOTATION = 1  # A range that the job marked, with record_function or NVTX.
    STEP = 2
    LOADER = 3
    HOST_COLLECTIVE = 4
    RUNTIME = 5  # A call of the device's runtime or driver, such as a launch.
    KERNEL = 6
    COLLECTIVE = 7
    COPY = 8
    MEMSET = 9
    GRAPH = 10
    PYTHON = 11  # A Python function, where stacks were recorded.
    MODULE = 12  # A call of an nn.Module, where stacks were recorded.
    OVERHEAD = 13  # The profiler's or the driver's own work.


COMPUTE = (Kind.KERNEL, Kind.MEMSET, Kind.GRAPH)
ON_DEVICE = (*COMPUTE, Kind.COLLECTIVE, Kind.COPY)
# What the job did. Python frames are left out because they also cover the profiler's start and stop.
ACTIVITY = tuple(kind for kind in Kind if kind not in (Kind.PYTHON, Kind.MODULE, Kind.OVERHEAD))
HOST = -1  # The device of a row that ran on the host.

_BACKWARD = r"Backward\d*$|^autograd::engine::evaluate_function|^torch::autograd::"


class Lane(NamedTuple):
    """A thread of the host, or a stream of a device."""

    name: str
    process: str = ""  # As the file names it.
    device: int = HOST


class Message(NamedTuple):
    """What a collective carried."""

    operation: str
    size: int  # Bytes of the whole buffer: for an all-gather, all shards together.
    group_size: int
    group: str = ""  # The name of the process group.


class Detail(NamedTuple):
    """What the file says of a row besides its name and times. Shapes and types stay JSON until they are asked for."""

    shapes: bytes = b""
    types: bytes = b""
    message: Message | None = None
    values: bytes = b""  # Of a convolution's or attention's arguments that are no tensors, such as a stride.
    strides: bytes = b""  # Of those operators' tensors, and of a product's.


class Inputs(NamedTuple):
    """An entry for each argument of an operator."""

    shapes: list[Any]
    types: list[str]
    values: list[str]
    is_sparse: bool = False  # One of them is. It has a shape, and no strides.


@lru_cache(1 << 16)  # A job's ranks have the same names.
def _is_found(pattern: str, name: str) -> bool:
    return bool(re.search(pattern, name))


@lru_cache(1 << 12)
def inputs_in(detail: Detail) -> Inputs | None:
    with suppress(msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        types, values = (msgspec.json.decode(each or b"[]", type=list[str]) for each in (detail.types, detail.values))
        shapes = msgspec.json.decode(detail.shapes, type=list[Any])
        strides = msgspec.json.decode(detail.strides or b"[]", type=list[Any])
        is_sparse = any(shape and own == [] for shape, own in zip(shapes, strides, strict=False))
        return Inputs(shapes, types, values, is_sparse)
    return None


@dataclass
class Trace:
    """One rank's spans, a row each. Links are built when first used, and give NO_ROW where they lead nowhere."""

    start: Floats
    end: Floats
    label: NDArray[np.int32]  # Indexes `names` and `kinds`.
    lane: NDArray[np.int32]  # Indexes `lanes`.
    detail: NDArray[np.int32]  # Indexes `details`, whose first entry is empty.
    correlation: NDArray[np.int64]  # Shared by a runtime call and the device work that it launched; 0 for none.
    sequence: NDArray[np.int64]  # Shared by a forward operator and its backward one; -1 for none.
    names: list[str]
    kinds: list[Kind]
    lanes: list[Lane]
    details: list[Detail]
    rank: int | None = None
    world: int = 0
    host: str = ""
    window: str = ""
    epoch_us: float = 0.0  # Added to a time, gives the time of day.
    facts: dict[str, Any] = field(default_factory=dict)
    inflated: bool = False  # Recorded with stacks or shapes, which slow the host several times over.
    whole_steps: int | None = None  # Where the probe counted them: a window that is cut short ends in part of a step.
    unknown_categories: list[str] = field(default_factory=list)  # Of a device's events that no reader understands.
    processes: frozenset[str] | None = None  # This rank's, where the file holds other ranks too.
    untimed: int = 0  # Device events that were left out because they have no times.
    repairs: int = 0
    cut_off: bool = False

    @cached_property
    def kind(self) -> NDArray[np.uint8]:
        return self._label_kinds[self.label]

    @cached_property
    def device(self) -> NDArray[np.int32]:
        return np.array([lane.device for lane in self.lanes], np.int32)[self.lane]

    @cached_property
    def extent(self) -> tuple[float, float]:
        """The start of the job's first activity, and the end of its last."""
        active = self.mask(*ACTIVITY)
        if not active.any():
            return 0.0, 0.0
        return float(self.start.min(where=active, initial=np.inf)), float(self.end.max(where=active, initial=-np.inf))

    def name(self, row: int) -> str:
        return self.names[int(self.label[row])]

    def _labels(self, kinds: tuple[Kind, ...], named: str | None) -> NDArray[np.bool_]:
        wanted = np.array([kind in kinds for kind in Kind])[self._label_kinds]
        if named:
            wanted[wanted] = [_is_found(named, self.names[label]) for label in np.flatnonzero(wanted).tolist()]
        return wanted

    @cached_property
    def _label_kinds(self) -> NDArray[np.uint8]:
        return np.array(self.kinds, np.uint8)

    def mask(self, *kinds: Kind, named: str | None = None) -> NDArray[np.bool_]:
        return self._labels(kinds, named).take(self.label)

    def rows(self, *kinds: Kind, named: str | None = None) -> Indices:
        """The rows of these kinds in whose names the pattern is found."""
        wanted = self._labels(kinds, named)
        return np.flatnonzero(wanted.take(self.label)) if wanted.any() else np.zeros(0, np.intp)

    def select(self, kept: NDArray[np.bool_]) -> "Trace":
        columns = ("start", "end", "label", "lane", "detail", "correlation", "sequence")
        return replace(self, **{column: getattr(self, column)[kept] for column in columns})

    def launch_of(self, rows: Indices) -> Indices:
        """For device events, the runtime calls that launched them."""
        calls, correlations = self._calls_by_correlation
        return links.look_up(self.correlation[rows], correlations, calls)

    @cached_property
    def _calls_by_correlation(self) -> tuple[Indices, NDArray[np.int64]]:
        calls = np.flatnonzero(self.mask(Kind.RUNTIME) & (self.correlation != 0))
        calls = calls[np.argsort(self.correlation[calls], kind="stable")]
        return calls, self.correlation[calls]

    @cached_property
    def parent(self) -> NDArray[np.int32]:
        """On the host, the innermost span of the same thread that holds the row. On a device, the row's launch."""
        parent = np.full(len(self.start), NO_ROW, np.int32)
        on_device = self.mask(*ON_DEVICE)
        parent[on_device] = self.launch_of(np.flatnonzero(on_device))
        on_host = np.flatnonzero(~on_device)
        on_host = on_host[np.argsort(self.lane[on_host], kind="stable")]
        for thread in np.split(on_host, np.flatnonzero(np.diff(self.lane[on_host])) + 1):
            holder = links.holders(self.start[thread], self.end[thread])
            parent[thread] = np.where(holder == NO_ROW, NO_ROW, thread[holder])
        return parent

    def enclosing(self, rows: Indices, *kinds: Kind, named: str | None = None) -> Indices:
        """For each row, its nearest ancestor of these kinds."""
        return links.nearest_ancestors(self.parent, rows, self.mask(*kinds, named=named))

    def operator_of(self, rows: Indices) -> Indices:
        """The innermost operator, or else the innermost range that the job marked, as is usual under nsys."""
        found = self.enclosing(rows, Kind.OPERATOR)
        outside = found == NO_ROW
        found[outside] = self.enclosing(rows[outside], Kind.ANNOTATION)
        return found

    def forward_of(self, rows: Indices) -> Indices:
        """For rows of the backward pass, the forward operators whose gradients they compute."""
        numbered = self.sequence >= 0
        is_backward = self.mask(Kind.OPERATOR, named=_BACKWARD) & numbered
        backward = np.where(is_backward[rows], rows, links.nearest_ancestors(self.parent, rows, is_backward))
        # Operators that need no gradient carry the number of the next one that does, so the last with a number counts.
        forward = np.flatnonzero(numbered & ~is_backward)
        forward = forward[np.lexsort((self.end[forward], -self.start[forward], self.sequence[forward]))]
        found = links.look_up(self.sequence[backward], self.sequence[forward], forward)
        return np.where((backward == NO_ROW) | (rows == NO_ROW), NO_ROW, found)

    def module_of(self, rows: Indices) -> Indices:
        """The innermost nn.Module. The backward pass belongs to the module of its forward operator."""
        found = self.enclosing(rows, Kind.MODULE)
        outside = found == NO_ROW
        found[outside] = self.enclosing(self.forward_of(rows[outside]), Kind.MODULE)
        return found

    def inputs_of(self, row: int) -> Inputs | None:
        """The shapes and types of an operator's arguments. Another row gives those of its operator."""
        while row != NO_ROW and self.kind[row] != Kind.OPERATOR:
            row = int(self.parent[row])
        return None if row == NO_ROW else inputs_in(self.details[self.detail[row]])

    def messages_of(self, rows: Indices) -> list[Message | None]:
        """What collectives carried. Some versions of torch say so on the kernel, and some on its operator."""
        described = np.array([each.message is not None for each in self.details])[self.detail]
        if described.any() and not described[rows].all():
            rows = np.where(described[rows], rows, links.nearest_ancestors(self.parent, rows, described))
        return [self.details[detail].message for detail in np.where(rows == NO_ROW, 0, self.detail[rows]).tolist()]


class Numbering(dict[Any, int]):
    """Numbers its keys in the order of first use."""

    def __missing__(self, key: Any) -> int:
        self[key] = number = len(self)
        return number
