"""Finds Python loops over the rows of a tensor, in a trace with shapes."""

from collections import Counter

import numpy as np
from numpy.typing import NDArray

from .._records.summary import ItemLoop
from .._traces.links import NO_ROW, Indices
from .._traces.names import BACKWARD_NODE
from .._traces.table import Kind, Trace, inputs_in
from . import kernel_owners

LEAST_ROWS = 8
MOST_LOOPS = 4


def _first_shape(trace: Trace, detail: int) -> list[int]:
    inputs = inputs_in(trace.details[detail])
    shape = inputs.shapes[0] if inputs and inputs.shapes and isinstance(inputs.shapes[0], list) else []
    return [size for size in shape if isinstance(size, int)]


def in_the_job_s_code(trace: Trace, rows: Indices) -> Indices:
    rows = rows[trace.enclosing(rows, Kind.OPERATOR, named=BACKWARD_NODE) == NO_ROW]
    rows = rows[trace.enclosing(rows, Kind.LOADER) == NO_ROW]
    in_optimizer = kernel_owners.optimizer_spans(trace).between(trace.start[rows], trace.end[rows])
    return np.compress(in_optimizer <= 0, rows)


def of(trace: Trace, steps: int, counts: NDArray[np.bool_] | None) -> list[ItemLoop]:
    """A loop takes each row with a select. Its calls are those that come as often, and get no input of all rows."""

    def counted(named: str) -> Indices:
        rows = trace.rows(Kind.OPERATOR, named=named)
        return rows if counts is None else rows[counts[rows]]

    taken: Counter[int] = Counter()
    for detail, calls in Counter(trace.detail[in_the_job_s_code(trace, counted("^aten::select$"))].tolist()).items():
        if shape := _first_shape(trace, detail):
            taken[shape[0]] += calls
    sizes = [size for size, calls in taken.most_common() if calls / steps >= size >= LEAST_ROWS][:MOST_LOOPS]
    if not sizes:
        return []
    rows = counted("^aten::")
    rows = in_the_job_s_code(trace, rows[trace.enclosing(rows, Kind.OPERATOR, named="^aten::") == NO_ROW])
    kinds = Counter(zip(trace.label[rows].tolist(), trace.detail[rows].tolist(), strict=True))
    nodes, found = Counter(trace.label[counted(BACKWARD_NODE)].tolist()), []
    for size in sizes:
        by_name: Counter[int] = Counter()
        for (label, detail), calls in kinds.items():
            if size not in _first_shape(trace, detail):
                by_name[label] += calls
        forward, backward = (sum(n for n in each.values() if n / steps >= size) for each in (by_name, nodes))
        if forward:  # Otherwise it takes columns, as a loop over time does.
            share = min(1.0, (forward + taken[size]) / len(rows))
            is_learned = len(counted("^SelectBackward")) >= size * steps or len(counted("^UnbindBackward")) > 0
            backward = min(backward, forward + taken[size]) * is_learned
            found.append(ItemLoop(size, round(share, 3), round(backward / (nodes.total() or 1), 3)))
    return found
