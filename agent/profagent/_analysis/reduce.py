"""Reduces a trace to its summary."""

import re
from collections import defaultdict

import msgspec
import numpy as np

from .._archive.records import Facts
from .._traces.table import COMPUTE, ON_DEVICE, Floats, Indices, Kind, Trace
from . import split, steps
from .intervals import Spans
from .summary import Collective, Costs, Split, Step, Summary, Top

MAX_STEPS = 200
TOP = 12
MAX_NAME = 160
_OPERATION = re.compile(r"all_?reduce|all_?gather|reduce_?scatter|all_?to_?all|send_?recv|broadcast|barrier", re.I)


def summarise(trace: Trace) -> Summary:
    backend = str(trace.facts.get("backend"))
    summary = Summary(
        rank=trace.rank or 0,
        world=trace.world,
        host=trace.host,
        window=trace.window,
        expects_device=bool(len(trace.rows(Kind.RUNTIME, named="Launch"))) or backend in ("nccl", "hccl", "xccl"),
        counts={kind.name.lower(): int(n) for kind, n in zip(Kind, np.bincount(trace.kind), strict=False) if n},
        data_parallel=any(name == "DataParallel.forward" for name in trace.names),
        facts=msgspec.convert(trace.facts, Facts, strict=False),
        inflated=trace.inflated,
        repairs=trace.repairs,
        cut_off=trace.cut_off,
    )
    if not len(trace.start):
        return summary
    loaders = trace.rows(Kind.LOADER)
    if len(loaders) and len(loaders) == len(trace.rows(Kind.LOADER, named="SingleProcess")):
        summary.facts.loader_workers = 0
    summary.began = (trace.epoch_us + float(trace.start.min())) / 1e6
    host_steps = steps.on_host(trace)
    launches = steps.Launches.of(trace)
    if len(launches.rows):
        division = split.on_device(trace, launches)
        stretch = steps.on_device(trace, host_steps, launches)
    else:
        division, stretch = split.on_host(trace), host_steps
    if not host_steps.numbers:
        rows = launches.rows if len(launches.rows) else np.arange(len(trace.start))
        stretch = steps.working_stretch(Spans.of(trace, rows))
    _add_split(summary, division, host_steps, stretch)
    summary.device = division.device
    if division.blocked and summary.costs.blocking_reads:
        summary.blocking_call = split.blocking_operator(trace, division.blocked[0])
    summary.engines = _engines(trace, stretch)
    summary.operators = _top_operators(trace)
    kernels = trace.rows(Kind.KERNEL, Kind.GRAPH)
    summary.kernels = _top(trace, kernels, trace.end[kernels] - trace.start[kernels])
    summary.collectives = _collectives(trace)
    return summary


def _add_split(summary: Summary, division: split.Division, host_steps: steps.Steps, stretch: steps.Steps) -> None:
    kept = slice(1 if len(stretch.numbers) >= 3 else 0, None)
    start, end = stretch.start[kept], stretch.end[kept]
    parts = {name: spans.between(start, end) for name, spans in division.parts.items()}
    parts[division.remainder] = np.maximum(end - start - sum(parts.values()), 0)
    summary.split = Split(**{name: _ms(values.mean()) for name, values in parts.items()})
    costs = {name: _ms(spans.between(start, end).mean()) for name, spans in division.costs.items()}
    if division.blocked:
        waits, charges = division.blocked
        charged = charges[(waits.end >= start[0]) & (waits.end < end[-1])].sum() / len(start)
        costs["blocking_reads"] = min(_ms(charged), summary.split.host)
    summary.costs = Costs(**costs)
    if host_steps.numbers:
        lengths = host_steps.end - host_steps.start
        summary.step_count, summary.step_ms = len(lengths), _ms(np.median(lengths))
        summary.steps = [
            Step(number, _ms(length), Split(**{name: _ms(values[index]) for name, values in parts.items()}))
            for index, (number, length) in enumerate(
                zip(host_steps.numbers[kept][:MAX_STEPS], lengths[kept], strict=False)
            )
        ]


def _ms(microseconds: float | np.floating) -> float:
    return round(float(microseconds) / 1000, 4)


def _engines(trace: Trace, stretch: steps.Steps) -> dict[str, float]:
    """A Gaudi has a thread per engine, and its name tells the matrix engines from the tensor cores."""
    shares = {}
    rows, length = trace.rows(*ON_DEVICE), float((stretch.end - stretch.start).sum())
    for engine in ("MME", "TPC"):
        if length and (lanes := [number for number, name in enumerate(trace.lanes) if engine in name.upper()]):
            busy = Spans.of(trace, rows[np.isin(trace.lane[rows], lanes)])
            shares[engine] = round(float(busy.between(stretch.start, stretch.end).sum()) / length, 4)
    return shares


def _top(trace: Trace, rows: Indices, times: Floats) -> list[Top]:
    totals, calls = np.bincount(trace.label[rows], times), np.bincount(trace.label[rows])
    best = [int(label) for label in np.argsort(-totals)[:TOP] if calls[label]]
    return [Top(trace.names[label][:MAX_NAME], int(calls[label]), _ms(totals[label])) for label in best]


def _top_operators(trace: Trace) -> list[Top]:
    """By self time: each instant of a thread goes to the innermost operator that is open then."""
    rows = trace.rows(Kind.OPERATOR)
    own = np.zeros(len(rows))
    lanes = trace.lane[rows]
    for lane in np.unique(lanes):
        at = np.flatnonzero(lanes == lane)
        at = at[np.lexsort((-trace.end[rows[at]], trace.start[rows[at]]))]
        start, end = trace.start[rows[at]], trace.end[rows[at]]
        depth = nesting(start, end)
        own[at] = end - start
        for level in range(1, min(int(depth.max()), 64) + 1):
            parents, children = np.flatnonzero(depth == level - 1), np.flatnonzero(depth == level)
            parent = parents[np.maximum(np.searchsorted(parents, children) - 1, 0)]
            np.subtract.at(own, at[parent], end[children] - start[children])
    return _top(trace, rows, np.maximum(own, 0))


def nesting(start: Floats, end: Floats) -> Indices:
    """For spans in order of start: how many earlier ones are still open."""
    before = np.arange(len(start))
    depth: Indices = before - np.minimum(before, np.searchsorted(np.sort(end), start, "right"))
    return depth


def _collectives(trace: Trace) -> list[Collective]:
    groups: dict[str, list[int]] = defaultdict(list)
    for row in trace.rows(Kind.COLLECTIVE, Kind.HOST_COLLECTIVE).tolist():
        message = trace.messages.get(row)
        name = (message.operation if message else "") or trace.name(row)
        known = _OPERATION.search(name)
        groups[known[0].lower().replace("_", "") if known else name[:MAX_NAME]].append(row)
    found = []
    for name, rows in groups.items():
        lengths = trace.end[rows] - trace.start[rows]
        sizes = np.array([trace.messages[row].size if row in trace.messages else 0 for row in rows], float)
        # Small messages show latency, so the bandwidth is that of the large ones.
        large = (sizes > sizes.max() / 2) & (lengths > 0)
        rate = round(float(np.median(sizes[large] / lengths[large])) / 1000, 3) if large.any() else None
        size = int(sizes.sum())
        found.append(Collective(name, len(rows), _ms(lengths.sum()), size or None, rate))
    return sorted(found, key=lambda each: -each.ms)[:TOP]


def has_work(trace: Trace) -> bool:
    return bool(len(trace.rows(Kind.OPERATOR, *COMPUTE)))
