"""Reduces a trace to its summary."""

from statistics import fmean, median

import msgspec
import numpy as np

from .. import _findings
from .._archive.records import Facts
from .._measure import first_steps, hidden_device, totals, work
from .._measure.intervals import Spans
from .._measure.launches import captures_graphs
from .._measure.summary import PARTS, Device, DeviceTimes, Split, Step, Summary, to_ms
from .._measure.window import Window
from .._traces.table import ACTIVITY, COMPUTE, ON_DEVICE, Kind, Trace

MAX_STEPS = 200


def summarise(trace: Trace) -> Summary:
    counts = np.bincount(trace.kind, minlength=len(Kind))
    summary = Summary(
        rank=trace.rank or 0,
        world=trace.world,
        host=trace.host,
        window=trace.window,
        counts={kind.name.lower(): int(counts[kind]) for kind in ACTIVITY if counts[kind]},
        facts=msgspec.convert(trace.facts, Facts, strict=False),
        device_operators=[],
        expects_device=hidden_device.lacks_its_gpu(trace),
        captures_graphs=captures_graphs(trace),
        inflated=trace.inflated,
        repairs=trace.repairs,
        cut_off=trace.cut_off,
    )
    window = Window(trace) if summary.counts else None
    if window:
        _add_steps(summary, window)
        _add_devices(summary, window)
        summary.began = (trace.epoch_us + trace.extent[0]) / 1e6
        summary.operators, summary.kernels = totals.operators(trace), totals.kernels(trace)
        summary.device_operators, summary.collectives = totals.device_operators(trace), totals.collectives(trace)
        summary.functions = window.callers.functions() if window.callers else []
        summary.work = work.of(trace, summary.step_count) if summary.step_count or not window.start_up_us else None
        uploads = len(trace.rows(Kind.COPY, named="HtoD"))
        if 0 < uploads == len(trace.rows(Kind.COPY, named=r"HtoD \(Pinned")):
            summary.facts.pin_memory = True
        if 0 < counts[Kind.LOADER] == len(trace.rows(Kind.LOADER, named="SingleProcess")):
            summary.facts.loader_workers = 0
    _findings.measure_all(window, summary)
    return summary


def _add_steps(summary: Summary, window: Window) -> None:
    by_device = [each.between(window.start, window.end) for each in window.divisions]
    parts = np.array([[each[part] for part in PARTS] for each in by_device]).mean(axis=0)  # A column for each step.
    summary.split = Split(*map(to_ms, parts.mean(axis=1)))
    summary.one_time_ms, summary.first_batch_ms = first_steps.one_time_ms(window), first_steps.first_batch_ms(window)
    steps, counted = window.steps, window.counted
    if steps.numbers:
        typical = counted if window.start_up_us else steps
        summary.step_count, summary.step_ms = len(steps.numbers), to_ms(median((typical.end - typical.start).tolist()))
        summary.steps = [
            Step(number, to_ms(counted.end[at] - counted.start[at]), Split(*map(to_ms, parts[:, at])))
            for at, number in enumerate(counted.numbers[:MAX_STEPS])
        ]


def _add_devices(summary: Summary, window: Window) -> None:
    if not window.has_device:
        summary.device_sign = "" if summary.expects_device else hidden_device.sign_of_another_device(window.trace)
        summary.expects_device = summary.expects_device or bool(summary.device_sign)
        return
    times = [msgspec.structs.astuple(each.times) for each in window.divisions if each.times]
    summary.device = DeviceTimes(*(round(fmean(column), 6) for column in zip(*times, strict=True)))
    for each in window.all_divisions if len(window.all_divisions) > 1 else ():
        parts = each.between(window.start, window.end)
        split = Split(**{part: to_ms(values.mean()) for part, values in parts.items()})
        summary.devices.append(Device(**msgspec.to_builtins(each.times), id=each.device, split=split))
    summary.peer_wait_ms = window.per_step(lambda each: each.peer_wait)
    summary.engines = _engines(window)
    summary.has_launches, summary.lost_kernels = window.launches.any_known, round(window.lost.share, 4)
    summary.start_up_ms, summary.spoiled_by = to_ms(window.start_up_us), window.spoiled_by


def _engines(window: Window) -> dict[str, float]:
    """A Gaudi has a thread per engine, and its name tells the matrix engines from the tensor cores."""
    shares, trace = {}, window.trace
    length = float((window.end - window.start).sum())
    for engine in ("MME", "TPC"):
        lanes = [number for number, lane in enumerate(trace.lanes) if lane.device >= 0 and engine in lane.name.upper()]
        if length and lanes:
            rows = trace.rows(*ON_DEVICE)
            busy = Spans.of(trace, rows[np.isin(trace.lane[rows], lanes)])
            shares[engine] = round(float(busy.between(window.start, window.end).sum()) / length, 4)
    return shares


def has_work(trace: Trace) -> bool:
    return bool(len(trace.rows(Kind.OPERATOR, *COMPUTE)))
