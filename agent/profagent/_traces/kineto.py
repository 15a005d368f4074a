"""Chrome traces: torch.profiler's from 2020 on (CPU, CUDA, ROCm, XPU and Gaudi), and JAX's."""

import math
import re
from array import array
from collections import defaultdict
from contextlib import suppress
from typing import Any

import numpy as np

from .._errors import NotATrace
from . import ranks, xla
from .names import host_kind, kernel_kind
from .stream import Args, Event, EventStream
from .table import HOST, ON_DEVICE, Detail, Kind, Lane, Message, Numbering, Trace, inputs_in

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
_ELEMENT_BYTES = (("complex", 8), ("double|long|64", 8), ("half|16|short", 2), ("byte|char|bool|8", 1), ("", 4))
# They neither launch nor wait, and with NCCL's watchdog they can be a third of all spans.
_POLLING = {
    prefix + call
    for prefix in ("cuda", "hip")
    for call in ("EventQuery", "StreamIsCapturing", "StreamGetCaptureInfo", "StreamGetPriority", "GetDevice")
}
_ADDRESS = re.compile(r" at 0x[0-9a-f]+")
_RARE_PHASES = {"M", "i", "I", "B", "E", "b"}
_NO_ARGS = Args()
_LEFT_OUT, _UNKNOWN = -1, -2


class _Labels(dict[tuple[str | None, object], int]):
    """Gives a category and a name their label, or _LEFT_OUT, or _UNKNOWN."""

    def __init__(self) -> None:
        self.known = Numbering()
        self.rare_runtimes: set[str] = set()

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
        return self.known[kind, name]


class _Columns:
    """Grows by a batch of events at a time. A comprehension per column is the fastest way to fill one."""

    def __init__(self) -> None:
        self.start, self.length, self.correlation, self.sequence = array("d"), array("d"), array("q"), array("q")
        self.label, self.lane, self.detail = array("i"), array("i"), array("i")
        self.labels, self.lanes, self.details = _Labels(), Numbering(), Numbering({(): 0})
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
        self.detail.fromlist(
            [
                details[bytes(a.shapes), bytes(a.types), _message(a)]
                if a.elements is not None
                else details[bytes(a.shapes), bytes(a.types)]
                if a.shapes
                else 0
                for a in args
            ]
        )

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


def _bytes(elements: int, dtype: object) -> int:
    width = next(width for pattern, width in _ELEMENT_BYTES if re.search(pattern, str(dtype).lower()))
    return min(abs(elements) * width, 1 << 50)


def _message(args: Args) -> Message | None:
    """Bandwidth is counted on the larger of input and output, as nccl-tests does."""
    with suppress(TypeError, ValueError, OverflowError):
        operation, group_size = str(args.collective or ""), int(args.group_size or 0)
        elements = int(args.elements)
        gathered = elements * group_size if "gather" in operation.lower() else 0
        elements = max(elements, int(args.elements_out or gathered))
        return Message(operation, _bytes(elements, args.dtype), group_size, str(args.group or ""))
    return None


def _add_gloo_messages(trace: Trace) -> None:
    """Gloo's spans have no message of their own, but with shapes on, their first argument is the buffer."""
    added: dict[tuple[int, int], int] = {}
    for row in trace.rows(Kind.HOST_COLLECTIVE).tolist():
        key = int(trace.label[row]), int(trace.detail[row])
        detail = trace.details[key[1]]
        if key not in added and not detail.message and (inputs := inputs_in(detail)):
            with suppress(TypeError, ValueError, LookupError, OverflowError):
                shards = max(trace.world, 1) if "all_gather" in trace.name(row) else 1
                size = _bytes(math.prod(map(int, inputs.shapes[0])) * shards, inputs.types[0])
                trace.details.append(detail._replace(message=Message("", size, 0)))
                added[key] = len(trace.details) - 1
        trace.detail[row] = added.get(key, key[1])


def _whole_number(value: object) -> int | None:
    return int(str(value)) if re.fullmatch(r"[0-9]{1,19}", str(value)) else None


def _mapping(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _declared_rank(header: dict[str, Any]) -> int | None:
    rank = _whole_number(_mapping(header.get("distributedInfo")).get("rank"))
    return rank if rank is None or rank < 1 << 31 else None


def _facts(header: dict[str, Any], peak_device_bytes: int) -> dict[str, Any]:
    devices = header.get("deviceProperties")
    device = _mapping(devices[0] if isinstance(devices, list) and devices else None)
    facts = {
        "backend": str(_mapping(header.get("distributedInfo")).get("backend") or ""),
        "device": str(device.get("name") or ""),
        "device_bytes": _whole_number(device.get("totalGlobalMem")),
        "compute_major": _whole_number(device.get("computeMajor")),
        "peak_device_bytes": peak_device_bytes,
    }
    return {key: value for key, value in facts.items() if value}


def _name_lanes(trace: Trace, columns: _Columns) -> None:
    """Numbers the devices, and joins the lanes of a thread whose id is text in one event and a number in the next."""
    streams = set(np.flatnonzero(np.bincount(trace.lane[trace.mask(*ON_DEVICE)])).tolist())
    # Some events of a process, such as copies between devices, do not name their device as the others do.
    named = {str(pid): device for pid, _, device in columns.lanes if type(device) is int and 0 <= device < 1 << 31}
    unnamed, lanes, renumbered = Numbering(), Numbering(), []
    for number, (pid, tid, given) in enumerate(columns.lanes):
        process, device = str(pid), HOST
        if number in streams:
            title = columns.process_titles.get(process, "")
            known = named.get(process) if given is None else given
            digits = re.search(r"(?<!\d)\d{1,9}$", str(known)) or re.search(r"PU:(\d{1,9})", title + process)
            digits = digits or re.fullmatch(r"\d{1,9}", process)
            device = int(digits[digits.lastindex or 0]) if digits else unnamed[process]
        renumbered.append(lanes[process, str(tid), device])
    trace.lane = np.array(renumbered, np.int32)[trace.lane]
    trace.lanes = [Lane(columns.thread_titles.get((pid, tid)) or tid, pid, device) for pid, tid, device in lanes]


def _without_untimed(trace: Trace) -> Trace:
    """torch 2.12 stamps some events with zero, which would stretch the trace over decades."""
    on_device, instant = trace.mask(*ON_DEVICE), trace.end == trace.start
    untimed = ~np.isfinite(trace.end) | (
        (trace.start <= 0) & ((trace.start.max(initial=0) > 1e9) | on_device & instant)
    )
    kernels = trace.mask(Kind.KERNEL)
    if (kernels & instant).sum() > 0.2 * kernels.sum():  # A few may be shorter than an old trace's microsecond.
        untimed |= kernels & instant
    if not untimed.any():
        return trace
    trace.untimed, trace.repairs = int((untimed & on_device).sum()), trace.repairs + int(untimed.sum())
    return trace.select(~untimed)


def read(stream: EventStream) -> list[Trace]:
    """A trace for each rank in the file."""
    columns = _Columns()
    for batch in stream:
        columns.add(batch.events)
    if not columns.any_event:
        raise NotATrace("it holds no whole event" if stream.cut_off else "it holds no events")
    if columns.unknown and not columns.start:
        raise NotATrace(f"its events are of a kind that profagent does not read ({min(columns.unknown)[0][:60]})")
    start, end = np.frombuffer(columns.start), np.frombuffer(columns.length)
    end += start
    header = stream.header
    trace = Trace(
        start=start,
        end=end,
        label=np.frombuffer(columns.label, np.int32),
        lane=np.frombuffer(columns.lane, np.int32),
        detail=np.frombuffer(columns.detail, np.int32),
        correlation=np.frombuffer(columns.correlation, np.int64),
        sequence=np.frombuffer(columns.sequence, np.int64),
        names=[name for _, name in columns.labels.known],
        kinds=[kind for kind, _ in columns.labels.known],
        lanes=[],
        details=[Detail(*detail) for detail in columns.details],
        rank=_declared_rank(header),
        world=_whole_number(_mapping(header.get("distributedInfo")).get("world_size")) or 0,
        host=str(header.get("host_name") or ""),
        epoch_us=(_whole_number(header.get("baseTimeNanoseconds")) or 0) / 1000,
        facts=_facts(header, columns.peak_device_bytes),
        inflated=bool(header.get("with_stack") or header.get("record_shapes")),
        repairs=stream.repairs,
        cut_off=stream.cut_off,
    )
    _name_lanes(trace, columns)
    _add_gloo_messages(trace)
    if not header:  # A merged file has lost the header that says how its traces were recorded.
        trace.inflated = Kind.PYTHON in trace.kinds or any(detail.shapes for detail in trace.details)
    # A device has a process of its own in the file, so unknown events outside the host's are probably a device's.
    hosts = {lane.process for lane in trace.lanes if lane.device == HOST}
    foreign = {category for category, process in columns.unknown if process not in hosts}
    trace.unknown_categories = sorted(foreign or columns.labels.rare_runtimes)
    return ranks.separate(_without_untimed(trace), columns.process_titles)
