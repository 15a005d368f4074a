"""torch.profiler's traces, from 2020 on: CPU, CUDA, ROCm, XPU and Gaudi."""

import math
import re
from array import array
from typing import Any

import msgspec
import numpy as np

from .._errors import NotATrace
from .stream import Args, Event, EventStream
from .table import Kind, Message, Numbering, Trace, host_kind, kernel_kind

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
    "kernel": Kind.KERNEL,
    "hpu_op": Kind.KERNEL,
    "gpu_memcpy": Kind.COPY,
    "gpu_memset": Kind.MEMSET,
    **dict.fromkeys(("cuda_runtime", "cuda_driver", "xpu_runtime", "xpu_driver", "privateuse1_runtime"), Kind.RUNTIME),
}
_KINDS |= {old: _KINDS[new] for old, new in CURRENT_CATEGORY.items()}
_ELEMENT_BYTES = (("complex", 8), ("double|long|64", 8), ("half|16|short", 2), ("byte|char|bool|8", 1), ("", 4))
# They neither launch nor wait, and with NCCL's watchdog they can be a third of all spans.
_POLLING = {
    prefix + call
    for prefix in ("cuda", "hip")
    for call in ("EventQuery", "StreamIsCapturing", "StreamGetCaptureInfo", "StreamGetPriority", "GetDevice")
}
_NOTES = {"M", "i", "I"}
_NO_ARGS = Args()
MAX_MESSAGES = 100_000


def _kind(category: str | None, name: str) -> Kind:
    kind = _KINDS[category]
    if kind == Kind.KERNEL:
        return kernel_kind(name)
    return host_kind(name, kind) if kind <= Kind.ANNOTATION else kind


class _Columns:
    def __init__(self) -> None:
        self.start, self.length, self.link = array("d"), array("d"), array("q")
        self.label, self.lane = array("i"), array("i")
        self.labels, self.lanes = Numbering(), Numbering()
        self.kinds: list[Kind] = []
        self.collectives: set[int] = set()
        self.messages: dict[int, Message] = {}
        self.titles: dict[tuple[str, str], str] = {}
        self.peak_device_bytes = 0
        self.any_event = False

    def add(self, events: list[Event]) -> None:
        spans = [e for e in events if e.ph == "X" and e.cat in _KINDS and e.name not in _POLLING and e.dur >= 0]
        labels, lanes, first_row = self.labels, self.lanes, len(self.start)
        codes = [labels[e.cat, e.name] for e in spans]
        self.label.fromlist(codes)
        self.lane.fromlist([lanes[e.pid, e.tid] for e in spans])
        self.start.fromlist([e.ts for e in spans])
        self.length.fromlist([e.dur for e in spans])
        links = [(e.args or _NO_ARGS).correlation for e in spans]
        try:
            self.link.fromlist(links)
        except (TypeError, OverflowError):
            self.link.fromlist([hash(str(link)) if type(link) is not int or link >> 63 else link for link in links])
        if len(labels) > len(self.kinds):
            for category, name in list(labels)[len(self.kinds) :]:
                self.kinds.append(_kind(category, str(name)))
                if self.kinds[-1] in (Kind.COLLECTIVE, Kind.HOST_COLLECTIVE):
                    self.collectives.add(len(self.kinds) - 1)
        if not self.collectives.isdisjoint(codes) and len(self.messages) < MAX_MESSAGES:
            for row, (code, event) in enumerate(zip(codes, spans, strict=True), first_row):
                if code in self.collectives and (message := _message(event.args or _NO_ARGS)):
                    self.messages[row] = message
        self.any_event = self.any_event or any(e.ph for e in events)
        for event in [e for e in events if e.ph in _NOTES and e.args]:
            self._note(event, event.args or _NO_ARGS)

    def _note(self, event: Event, args: Args) -> None:
        if event.name == "thread_name":
            self.titles[str(event.pid), str(event.tid)] = str(args.name).strip()
        elif event.name == "[memory]" and args.device_type and type(args.allocated) is int:
            self.peak_device_bytes = max(self.peak_device_bytes, min(args.allocated, 1 << 62))


def _message(args: Args) -> Message | None:
    try:
        if args.elements is not None:
            elements, dtype = int(args.elements), str(args.dtype)
        else:  # Gloo's spans tell their size only with shapes on.
            elements = math.prod(map(int, msgspec.json.decode(args.shapes)[0]))
            dtype = str(msgspec.json.decode(args.types)[0])
        width = next(width for pattern, width in _ELEMENT_BYTES if re.search(pattern, dtype.lower()))
        return Message(str(args.collective or ""), min(abs(elements) * width, 1 << 50), int(args.group or 0))
    except (msgspec.DecodeError, TypeError, ValueError, LookupError):
        return None


def _whole_number(value: object) -> int | None:
    return int(str(value)) if re.fullmatch(r"[0-9]{1,19}", str(value)) else None


def _mapping(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def declared_rank(header: dict[str, Any]) -> int | None:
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


def read(stream: EventStream) -> Trace:
    columns = _Columns()
    for batch in stream:
        columns.add(batch.events)
    if not columns.any_event:
        raise NotATrace("it holds no whole event" if stream.cut_off else "it holds no events")
    start, end = np.frombuffer(columns.start), np.frombuffer(columns.length)
    end += start
    kept: slice | np.ndarray[Any, Any] = slice(None)
    # torch 2.12 stamps some events with zero, which would stretch the trace over decades.
    lost = ~np.isfinite(end) | ((start <= 0) & (start.max(initial=0) > 1e9))
    if lost.any():
        kept = ~lost
        row_now = np.cumsum(kept) - 1
        columns.messages = {int(row_now[row]): each for row, each in columns.messages.items() if kept[row]}
    # A thread's id is text in one event and a number in the next.
    same_lanes = Numbering()
    lane_numbers = np.array([same_lanes[str(pid), str(tid)] for pid, tid in columns.lanes], np.int32)
    header = stream.header
    return Trace(
        start=start[kept],
        end=end[kept],
        label=np.frombuffer(columns.label, np.int32)[kept],
        lane=lane_numbers[np.frombuffer(columns.lane, np.int32)[kept]],
        link=np.frombuffer(columns.link, np.int64)[kept],
        names=[str(name) for _, name in columns.labels],
        kinds=columns.kinds,
        lanes=[columns.titles.get(lane) or lane[1] for lane in same_lanes],
        messages=columns.messages,
        rank=declared_rank(header),
        world=_whole_number(_mapping(header.get("distributedInfo")).get("world_size")) or 0,
        host=str(header.get("host_name") or ""),
        epoch_us=(_whole_number(header.get("baseTimeNanoseconds")) or 0) / 1000,
        facts=_facts(header, columns.peak_device_bytes),
        inflated=bool(header.get("with_stack") or header.get("record_shapes")),
        repairs=stream.repairs + int(lost.sum()),
        cut_off=stream.cut_off,
    )
