"""A window's sums by name: of kernels, operators and collectives. Names are whole, and every row is counted."""

import re
from collections import defaultdict
from statistics import median

import numpy as np

from .._traces.links import NO_ROW, Floats, Indices
from .._traces.table import ON_DEVICE, Kind, Message, Trace
from .summary import Collective, Total, to_ms

# A summary must stay small enough to read. Past either limit, the least costly rows are summed in one.
MAX_ROWS = 5000
MAX_NAME_CHARACTERS = 2 << 20
OTHER, NO_OPERATOR = "(other)", "(no operator)"
_OPERATION = re.compile(r"all[_-]?(reduce|gather|to[_-]?all)|reduce[_-]?scatter|send_?recv|broadcast|barrier", re.I)


def _by_name(trace: Trace, rows: Indices, times: Floats, extra: list[Total] | None = None) -> list[Total]:
    sums, calls = np.bincount(trace.label[rows], times), np.bincount(trace.label[rows])
    totals = [Total(trace.names[label], int(calls[label]), to_ms(sums[label])) for label in np.flatnonzero(calls)]
    totals = sorted(totals + (extra or []), key=lambda each: -each.ms)
    room = int(np.searchsorted(np.cumsum([len(each.name) for each in totals[:MAX_ROWS]]), MAX_NAME_CHARACTERS))
    if rest := totals[room:]:
        totals[room:] = [Total(OTHER, sum(each.calls for each in rest), round(sum(each.ms for each in rest), 4))]
    return totals


def kernels(trace: Trace) -> list[Total]:
    rows = trace.rows(Kind.KERNEL, Kind.GRAPH)
    return _by_name(trace, rows, trace.end[rows] - trace.start[rows])


def operators(trace: Trace) -> list[Total]:
    """By their own time, without that of the operators inside them. Where there are none, marked ranges stand in."""
    kind = Kind.OPERATOR if len(trace.rows(Kind.OPERATOR)) else Kind.ANNOTATION
    rows = trace.rows(kind)
    lengths, outer = trace.end[rows] - trace.start[rows], trace.enclosing(rows, kind)
    nested = outer != NO_ROW
    inside = np.bincount(np.searchsorted(rows, outer[nested]), lengths[nested], len(rows))
    return _by_name(trace, rows, np.maximum(lengths - inside, 0))


def device_operators(trace: Trace) -> list[Total]:
    """By the time of the kernels, copies and memsets that they launched. A call counts if it launched any."""
    rows = trace.rows(*ON_DEVICE)
    lengths, owners = trace.end[rows] - trace.start[rows], trace.operator_of(rows)
    owned = owners != NO_ROW
    calls, call_of_row = np.unique(owners[owned], return_inverse=True)
    ownerless = [] if owned.all() else [Total(NO_OPERATOR, int((~owned).sum()), to_ms(lengths[~owned].sum()))]
    return _by_name(trace, calls, np.bincount(call_of_row, lengths[owned]).astype(float), ownerless)


def launched(trace: Trace) -> list[tuple[str, Total]]:
    """For each operator's name, each kind of kernel or copy that it launched. Costliest first."""
    rows = trace.rows(*ON_DEVICE)
    owners, labels = trace.operator_of(rows), len(trace.names)
    owner_labels = np.where(owners == NO_ROW, labels, trace.label[owners]).astype(np.int64)
    pairs, pair_of_row, calls = np.unique(
        owner_labels * labels + trace.label[rows], return_inverse=True, return_counts=True
    )
    sums, names = np.bincount(pair_of_row, trace.end[rows] - trace.start[rows]), [*trace.names, NO_OPERATOR]
    return [
        (names[pairs[at] // labels], Total(names[pairs[at] % labels], int(calls[at]), to_ms(sums[at])))
        for at in np.argsort(-sums, kind="stable")[:MAX_ROWS]
    ]


def operation(name: str, message: Message | None) -> str:
    """Of a collective, in one spelling for all libraries."""
    name = (message.operation if message else "") or name
    known = _OPERATION.search(name)
    return re.sub("[_-]", "", known[0].lower()) if known else name


def collectives(trace: Trace) -> list[Collective]:
    rows = trace.rows(Kind.COLLECTIVE, Kind.HOST_COLLECTIVE)
    groups: dict[str, list[tuple[float, int]]] = defaultdict(list)
    for row, message in zip(rows.tolist(), trace.messages_of(rows), strict=True):
        call = trace.end[row] - trace.start[row], message.size if message else 0
        groups[operation(trace.name(row), message)].append(call)
    found = []
    for name, calls in groups.items():
        lengths, sizes = np.array(calls).T
        # Small messages show latency, so the bandwidth is that of the large ones.
        large = (sizes > sizes.max() / 2) & (lengths > 0)
        rate = round(median((sizes[large] / lengths[large]).tolist()) / 1000, 3) if large.any() else None
        found.append(Collective(name, len(calls), to_ms(lengths.sum()), int(sizes.sum()) or None, rate))
    return sorted(found, key=lambda each: -each.ms)[:MAX_ROWS]
