"""Turns Chrome events into columns of numbers, a batch at a time."""

import re
from array import array
from collections import defaultdict
from typing import Any

from . import messages, rocprof, xla
from .names import host_kind, kernel_kind
from .stream import Args, Event
from .table import Detail, Kind, Numbering

# Categories had other names before torch 1.13, and Gaudi kept those until 2025.
CURRENT_CATEGORY = {
    "Operator": "cpu_op",
    "Kernel": "kernel",
    "Memcpy": "gpu_memcpy",
    "Memset": "gpu_memset",
    "Runtime": "cuda_runtime",
}
_KINDS: dict[str | None, Kind] = {
    None: Kind.OPERATOR,  # A torch built without Kineto, such as conda-forge's, writes no categories.
    "cpu_op": Kind.OPERATOR,
    "user_annotation": Kind.ANNOTATION,
    "python_function": Kind.PYTHON,
    "overhead": Kind.OVERHEAD,
    "kernel": Kind.KERNEL,
    "hpu_op": Kind.KERNEL,
}
# Each vendor puts its own prefix before these: cuda_runtime, xpu_driver, mlu_memcpy.
_KINDS_BY_SUFFIX = {"runtime": Kind.RUNTIME, "driver": Kind.RUNTIME, "memcpy": Kind.COPY, "memset": Kind.MEMSET}
# These repeat other events, or span the whole trace.
_REDUNDANT_CATEGORY = re.compile(r"^Trace$|_user_annotation$|_sync$|^cuda_event$|_profiler_range$|^external_corr")
# A job on CPUs can call these runtimes too, so their calls alone do not show that it uses a device.
_COMMON_RUNTIME = re.compile(r"^(cuda_|xpu_|Runtime$)")
# They neither launch nor wait, and with NCCL's watchdog they can be a third of all spans.
_POLLING = {
    prefix + call
    for prefix in ("cuda", "hip")
    for call in ("EventQuery", "StreamIsCapturing", "StreamGetCaptureInfo", "StreamGetPriority", "GetDevice")
}
_MAY_BE_SPARSE = ("aten::mm", "aten::addmm", "aten::bmm")
_ADDRESS = re.compile(r" at 0x[0-9a-f]+")
_RARE_PHASES = {"M", "i", "I", "B", "E", "b"}
_NO_ARGS = Args()
_LEFT_OUT, _UNKNOWN = -1, -2


class _Labels(dict[tuple[str | None, object], int]):
    """Gives a category and a name their label, or _LEFT_OUT, or _UNKNOWN."""

    def __init__(self) -> None:
        self.known = Numbering()
        self.rare_runtimes: set[str] = set()
        self.with_values: set[int] = set()

    def __missing__(self, key: tuple[str | None, object]) -> int:
        self[key] = label = self._label(key[0], str(key[1]))
        return label

    def _label(self, category: str | None, name: str) -> int:
        current = CURRENT_CATEGORY.get(category or "", category)
        kind = _KINDS.get(current, _KINDS_BY_SUFFIX.get(str(current).lower().rpartition("_")[2]))
        if kind is None:
            return _LEFT_OUT if _REDUNDANT_CATEGORY.search(str(category)) else _UNKNOWN
        if kind == Kind.RUNTIME and not _COMMON_RUNTIME.search(str(category)):
            self.rare_runtimes.add(str(category))
        if kind == Kind.KERNEL:
            kind = kernel_kind(name)
        elif kind == Kind.PYTHON:
            kind = Kind.MODULE if name.startswith("nn.Module: ") else kind
            name = _ADDRESS.sub("", name.removeprefix("nn.Module: "))
        elif kind in (Kind.OPERATOR, Kind.ANNOTATION):
            kind = host_kind(name, kind)
            if name.startswith(("aten::convolution", "aten::_scaled_dot_product")) or name in _MAY_BE_SPARSE:
                self.with_values.add(self.known[kind, name])
        return self.known[kind, name]


class Columns:
    """A comprehension per column is the fastest way to fill one."""

    def __init__(self) -> None:
        self.start, self.length, self.correlation, self.sequence = array("d"), array("d"), array("q"), array("q")
        self.label, self.lane, self.detail = array("i"), array("i"), array("i")
        self.labels, self.lanes, self.details = _Labels(), Numbering(), Numbering({Detail(): 0})
        self.process_titles: dict[str, str] = {}
        self.thread_titles: dict[tuple[str, str], str] = {}
        self.begun: dict[tuple[str, str], list[Event]] = defaultdict(list)
        self.unknown: set[tuple[str, str]] = set()  # Category and process.
        self.peak_device_bytes = 0
        self.any_event = self.is_xla = False

    def add(self, events: list[Event]) -> None:
        self.any_event = self.any_event or any(e.ph for e in events)
        spans = [e for e in events if e.ph == "X" and e.name not in _POLLING and e.dur >= 0]
        spans += filter(None, map(self._rare, [e for e in events if e.ph in _RARE_PHASES]))
        for event in [e for e in spans if e.cat is None] if self.is_xla else ():
            if xla.is_xla_process(title := self.process_titles.get(str(event.pid), "")):
                xla.categorise(event, title, self.thread_titles.get((str(event.pid), str(event.tid)), ""))
        labels, lanes, details = self.labels, self.lanes, self.details
        codes = [labels[e.cat, e.name] for e in spans]
        if codes and min(codes) == _UNKNOWN:
            for at in [at for at, e in enumerate(spans) if e.cat in rocprof.CATEGORIES]:
                rocprof.translate(spans[at])
                codes[at] = labels[spans[at].cat, spans[at].name]
        if codes and min(codes) < 0:
            coded = list(zip(spans, codes, strict=True))
            self.unknown.update((str(e.cat), str(e.pid)) for e, code in coded if code == _UNKNOWN)
            spans, codes = [e for e, code in coded if code >= 0], [code for code in codes if code >= 0]
        args = [e.args or _NO_ARGS for e in spans]
        self.label.fromlist(codes)
        try:
            self.lane.fromlist([lanes[e.pid, e.tid, a.device] for e, a in zip(spans, args, strict=True)])
        except TypeError:  # A job's own annotation can have a list as its "device".
            self.lane.fromlist([lanes[e.pid, e.tid, str(a.device)] for e, a in zip(spans, args, strict=True)])
        self.start.fromlist([e.ts for e in spans])
        self.length.fromlist([e.dur for e in spans])
        _extend_with_ids(self.correlation, [a.correlation for a in args])
        _extend_with_ids(self.sequence, [a.sequence for a in args])
        join = b"\0".join  # One key of bytes is quicker to make and to look up than a pair.
        self.detail.fromlist([details[join((a.shapes, a.types))] if a.shapes else 0 for a in args])
        for at in [at for at, a in enumerate(args, -len(args)) if a.elements is not None]:
            self.detail[at] = details[
                Detail(bytes(args[at].shapes), bytes(args[at].types), messages.from_args(args[at]))
            ]
        with_values = labels.with_values
        for at in [at for at, code in enumerate(codes, -len(codes)) if code in with_values] if with_values else ():
            if args[at].shapes:
                own = args[at]
                detail = Detail(bytes(own.shapes), bytes(own.types), None, bytes(own.values), bytes(own.strides))
                self.detail[at] = details[detail]

    def _rare(self, event: Event) -> Event | None:
        """Takes in an event that is no whole span. The end of a begin and end pair gives the span."""
        args = event.args or _NO_ARGS
        if event.name == "[memory]":
            if args.device_type and type(args.allocated) is int:
                self.peak_device_bytes = max(self.peak_device_bytes, min(args.allocated, 1 << 62))
            return None
        thread = str(event.pid), str(event.tid)
        if event.ph == "B":
            self.begun[thread].append(event)
        elif event.ph == "E" and self.begun[thread]:
            span = self.begun[thread].pop()
            span.dur, span.args = event.ts - span.ts, span.args or event.args
            return span if span.dur >= 0 and span.name not in _POLLING else None
        elif event.ph == "b" and not self.unknown:
            self.unknown.add((str(event.cat or "async"), thread[0]))
        elif event.name == "thread_name" and args.name is not None:
            self.thread_titles[thread] = str(args.name).strip()
        elif event.name == "process_name" and args.name is not None:
            self.process_titles[thread[0]] = str(args.name)
            self.is_xla = self.is_xla or xla.is_xla_process(str(args.name))
        return None


def _extend_with_ids(column: "array[int]", ids: list[Any]) -> None:
    try:
        column.fromlist(ids)
    except (TypeError, OverflowError):
        column.fromlist([each if type(each) is int and abs(each) >> 63 == 0 else hash(str(each)) for each in ids])
