"""The FLOPs and bytes of a step's operators, from a trace with shapes. It holds no times."""

from collections import Counter, defaultdict

import numpy as np
from numpy.typing import NDArray

from .._records.summary import OperatorWork, Work
from .._traces import arithmetic, links
from .._traces.links import NO_ROW, Indices
from .._traces.names import BACKWARD_NODE
from .._traces.table import Kind, Trace, inputs_in
from . import item_loops, loop_work, micro_batches, oversized

MAX_OPERATORS = 200
ALIGNED = 8  # Tensor Cores want sizes that are multiples of this.
LEAST_ODD_SIZE = 64


def _squares(trace: Trace, bytes_by_side: Counter[int], whole: float) -> tuple[int, float]:
    rows = trace.rows(Kind.OPERATOR, named="^torch::autograd::AccumulateGrad")
    weights = (inputs_in(trace.details[each]) for each in np.unique(trace.detail[rows]))
    shapes = (shape for each in weights if each for shape in each.shapes if isinstance(shape, list))
    sizes = {size for shape in shapes for size in shape if isinstance(size, int)}
    others = ((side, round(own / whole, 3)) for side, own in bytes_by_side.most_common() if side not in sizes)
    return next(others, (0, 0.0)) if sizes and whole else (0, 0.0)


def _in_a_node_that_ran_before(trace: Trace, rows: Indices, node: Indices) -> NDArray[np.bool_]:
    """A pass that records a graph, as for a second derivative, does not count. Its operators have sequence numbers."""
    nodes = np.setdiff1d(node, [NO_ROW, *np.unique(node[trace.sequence[rows] >= 0])])
    nodes = nodes[trace.sequence[nodes] >= 0]
    nodes = nodes[np.argsort(trace.start[nodes])]
    return np.isin(node, np.delete(nodes, np.unique(trace.sequence[nodes], return_index=True)[1]))


def _coo_share(trace: Trace, rows: Indices) -> float:
    """With a matrix in CSR format, the operator calls itself once more."""
    calls = rows[trace.mask(Kind.OPERATOR, named="^aten::addmm$")[rows]]
    calls = np.setdiff1d(calls, trace.parent[calls])
    in_coo = np.isin(trace.parent[calls], trace.rows(Kind.OPERATOR, named="^aten::_sparse_addmm$"))
    lengths = trace.end[calls] - trace.start[calls]
    return round(float(lengths[in_coo].sum() / (lengths.sum() or 1)), 3)


def of(trace: Trace, steps: int, counts: NDArray[np.bool_] | None = None) -> Work | None:
    """Per step, of the rows that `counts` marks. None where the trace has no shapes."""
    rows = trace.rows(Kind.OPERATOR, named="^aten::") if len(trace.details) > 1 else np.zeros(0, np.intp)
    rows = rows[trace.detail[rows] != 0]
    rows = rows if counts is None else rows[counts[rows]]
    if not len(rows):
        return None
    is_counted = np.array([arithmetic.is_counted(name) for name in trace.names])[trace.label]
    outer = links.nearest_ancestors(trace.parent, rows, is_counted)
    # A backend's own operator launches the kernels, and gets the figures of the call around it.
    is_backend = trace.mask(Kind.OPERATOR, named="conv|attention")[rows] & (outer != NO_ROW)
    source = np.where(is_backend, outer, rows)
    node = links.nearest_ancestors(trace.parent, rows, trace.mask(Kind.OPERATOR, named=BACKWARD_NODE))
    columns = trace.label[rows], trace.label[source], trace.detail[source], outer == NO_ROW, node != NO_ROW
    keys = np.stack([*columns, _in_a_node_that_ran_before(trace, rows, node)], axis=1)
    sums: dict[str, OperatorWork] = {}
    formats: dict[str, Counter[str]] = defaultdict(Counter)
    batches: dict[str, Counter[int]] = defaultdict(Counter)
    sparse: set[str] = set()  # Their time has work in it that shapes do not tell.
    odd: Counter[int] = Counter()
    squares: Counter[int] = Counter()
    work, backward_flops = Work(0.0, "", []), 0.0
    scaled = micro_batches.find(trace)
    weights = scaled.weights(trace.start[rows]) if scaled else np.ones(len(rows))
    codes = np.ravel_multi_index(tuple(keys.T), keys.max(axis=0) + 1)
    _, firsts, groups = np.unique(codes, return_index=True, return_inverse=True)
    counted_keys = zip(keys[firsts].tolist(), np.bincount(groups, weights).tolist(), strict=True)
    for (label, counted, detail, is_outermost, is_backward, is_again), calls in counted_keys:
        inputs, name = inputs_in(trace.details[detail]), trace.names[label]
        if inputs and inputs.is_sparse:
            sparse.add(name)
        if found := inputs and arithmetic.of(trace.names[counted], inputs):
            own, times = sums.setdefault(name, OperatorWork(name, 0, 0, "")), calls / max(1, steps)
            own.flops, own.bytes = own.flops + found.flops * times, own.bytes + found.bytes * times
            own.calls, own.filter_bytes = own.calls + times, own.filter_bytes + found.filter_bytes * times
            own.spanning_flops += found.flops * times * found.spans_a_side
            if not arithmetic.is_large(found.flops, found.bytes):
                own.small_flops += found.flops * times
                own.small_bytes += found.bytes * times
            formats[name][found.format] += round((found.flops or found.bytes) * calls)
            work.flops += found.flops * times * is_outermost
            backward_flops += found.flops * times * is_outermost * is_backward
            work.repeated_flops += found.flops * times * is_outermost * is_again
            formats[""][found.format] += round(found.flops * calls * is_outermost)
            first = inputs.shapes[0] if inputs and inputs.shapes else None
            if isinstance(first, list) and len(first) >= 3 and isinstance(first[0], int):
                batches[name][first[0]] += 1
            if isinstance(first, list) and len(first) == 2 and isinstance(first[0], int) and first[0] == first[1]:
                squares[first[0]] += round(found.bytes * times)
            odd_sizes = (size for size in found.sizes if size % ALIGNED and size > LEAST_ODD_SIZE)
            odd.update(dict.fromkeys(odd_sizes, round(found.flops * calls)))
    if not sums:
        return None
    for name, own in sums.items():
        own.format = formats[name].most_common(1)[0][0]
        own.batch = next((size for size, _ in batches[name].most_common(1)), 0)
    work.format_of_most, work.odd_size = (
        formats[""].most_common(1)[0][0],
        next((size for size, _ in odd.most_common(1)), 0),
    )
    work.backward_flops, work.item_loops = backward_flops, item_loops.of(trace, max(1, steps), counts)
    work.oversized, work.loops = oversized.of(trace, rows), loop_work.of(trace)
    work.squares = _squares(trace, squares, sum(each.bytes for each in sums.values()))
    work.coo_share = _coo_share(trace, rows) if sparse else 0.0
    known = (each for each in sums.values() if each.name not in sparse)
    work.operators = sorted(known, key=lambda each: (-each.flops, -each.bytes))[:MAX_OPERATORS]
    return work
