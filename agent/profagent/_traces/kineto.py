"""Chrome traces: torch.profiler's from 2020 on (CPU, CUDA, ROCm, XPU and Gaudi), and JAX's."""

import re
from typing import Any

import numpy as np

from .._errors import NotATrace
from . import messages, ranks
from .columns import Columns
from .stream import EventStream
from .table import HOST, ON_DEVICE, Detail, Kind, Lane, Numbering, Trace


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


def _name_lanes(trace: Trace, columns: Columns) -> None:
    """Numbers the devices, and joins the lanes of a thread whose id is text in one event and a number in the next."""
    streams = set(np.flatnonzero(np.bincount(trace.lane[trace.mask(*ON_DEVICE)])).tolist())
    # Some events of a process, such as copies between devices, do not name their device as the others do.
    named = {str(pid): device for pid, _, device in columns.lanes if type(device) is int and 0 <= device < 1 << 31}
    unnamed, lanes, renumbered = Numbering(), Numbering(), []
    for number, (pid, tid, given) in enumerate(columns.lanes):
        process, device = str(pid), HOST
        if number in streams:
            titled = re.search(r"/device:\w+:(\d+)", f"{columns.process_titles.get(process)} {process}")
            clues = (given, named.get(process), titled and titled[1], process)
            number_given = next((each for each in map(_whole_number, clues) if each is not None), 1 << 31)
            device = number_given if number_given < 1 << 31 else unnamed[process]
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
    columns = Columns()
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
        details=[Detail(*each.partition(b"\0")[::2]) if isinstance(each, bytes) else each for each in columns.details],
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
    messages.add_gloo_messages(trace)
    # A device has a process of its own in the file, so unknown events outside the host's are probably a device's.
    hosts = {lane.process for lane in trace.lanes if lane.device == HOST}
    foreign = {category for category, process in columns.unknown if process not in hosts}
    trace.unknown_categories = sorted(foreign or columns.labels.rare_runtimes)
    traces = ranks.separate(_without_untimed(trace), columns.process_titles)
    if len(traces) > 1 and (Kind.PYTHON in trace.kinds or any(detail.shapes for detail in trace.details)):
        for each in traces:  # Merging loses the headers that say how the ranks were recorded.
            each.inflated = True
    return traces
