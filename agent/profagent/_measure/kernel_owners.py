"""Which kernels belong to which operators. Without a device, the operators' own spans stand for their kernels."""

import re

import numpy as np
from numpy.typing import NDArray

from .._traces import links
from .._traces.links import NO_ROW, Indices
from .._traces.names import BACKWARD_NODE, MATH_ATTENTION, OPTIMIZER_STEP
from .._traces.table import Kind, Trace
from .intervals import Spans
from .trace_steps import OPTIMIZER_RANGE
from .window import Window

MOST_OPERATORS_IN_ATTENTION = 120  # Between its two products, with those inside them.
# A letter for each kind of operator, so that a pattern can find a normalisation in a thread's calls.
_LETTERS = {
    "m": "mean|var|var_mean",
    "r": "r?sqrt|std|std_mean",
    "s": "sub",
    "p": "pow|square",
    "x": "mul|div",
    "a": "add",
    "v": "to|type_as|view|reshape|transpose|permute|unsqueeze|expand|expand_as|slice|contiguous",
}
_NORM = re.compile(rb"p?m[mspxav]{0,10}r[sav]{0,4}x(?:v{0,4}[xa]){0,2}")


def _inside(trace: Trace, rows: Indices, is_call: NDArray[np.bool_]) -> NDArray[np.bool_]:
    found: NDArray[np.bool_] = (is_call[rows] & (rows != NO_ROW)) | (
        links.nearest_ancestors(trace.parent, rows, is_call) != NO_ROW
    )
    return found


def work_of(window: Window, calls: Indices, with_backward: bool = True) -> Indices:
    trace = window.trace
    if not len(calls):
        return calls
    is_call = np.zeros(len(trace.start), bool)
    is_call[calls] = True
    rows = trace.rows(Kind.KERNEL, Kind.COPY) if window.has_device else trace.rows(Kind.OPERATOR)
    owned = _inside(trace, rows, is_call)
    if with_backward:
        owned |= _inside(trace, trace.forward_of(rows), is_call)
    return rows[owned]


def optimizer_steps(trace: Trace) -> Indices:
    """torch's own ranges, or else the job's."""
    rows = trace.rows(Kind.ANNOTATION, Kind.OPERATOR, named=OPTIMIZER_STEP)
    return rows if len(rows) else trace.rows(Kind.ANNOTATION, named=OPTIMIZER_RANGE)


def optimizer_spans(trace: Trace) -> Spans:
    """A step that is given a closure, as under Lightning, runs both passes first. Its own work comes after them."""
    steps, backward = optimizer_steps(trace), np.sort(trace.end[trace.rows(Kind.OPERATOR, named=BACKWARD_NODE)])
    last_backward = np.append(-np.inf, backward)[np.searchsorted(backward, trace.end[steps])]
    return Spans.union(np.maximum(trace.start[steps], last_backward), trace.end[steps])


def optimizer_kernels(window: Window) -> Indices:
    trace = window.trace
    rows = work_of(window, optimizer_steps(trace), with_backward=False)
    launches = trace.launch_of(rows)
    return rows[optimizer_spans(trace).between(trace.start[launches], trace.end[launches]) > 0]


def optimizer_name(trace: Trace) -> str:
    return trace.name(optimizer_steps(trace)[0]).partition("#")[2].removesuffix(".step")[:80]


def math_attention(window: Window) -> Indices:
    return work_of(window, window.trace.rows(Kind.OPERATOR, named=MATH_ATTENTION))


def attention_by_hand(window: Window) -> Indices:
    """All from a batched product, through a softmax, to the next batched product."""
    trace = window.trace
    softmaxes = trace.rows(Kind.OPERATOR, named=r"^aten::_softmax$")
    products = trace.rows(Kind.OPERATOR, named=r"^aten::(bmm|baddbmm)$")
    if not len(softmaxes) or len(products) < 2:
        return softmaxes[:0]
    softmaxes = softmaxes[trace.enclosing(softmaxes, Kind.OPERATOR, named=MATH_ATTENTION) == NO_ROW]
    operators = trace.rows(Kind.OPERATOR, named="^aten::")
    operators = operators[np.lexsort((trace.start[operators], trace.lane[operators]))]
    product_at, softmax_at = (np.flatnonzero(np.isin(operators, each)) for each in (products, softmaxes))
    following = np.searchsorted(product_at, softmax_at)
    is_between = (following > 0) & (following < len(product_at))
    following, softmax_at = following[is_between], softmax_at[is_between]
    found = zip(product_at[following - 1].tolist(), softmax_at.tolist(), product_at[following].tolist(), strict=True)
    layers = trace.mask(Kind.OPERATOR, named=r"^aten::(addmm|mm|convolution)$")[operators]
    is_own = ~layers & ~_inside(trace, operators, trace.mask(Kind.OPERATOR, named="^aten::(linear|conv)"))
    parts = [
        operators[first : last + 1][is_own[first : last + 1]]
        for first, softmax, last in found
        # The values' own layer may be called last.
        if last - first <= MOST_OPERATORS_IN_ATTENTION
        and not layers[first:softmax].any()
        and layers[softmax:last].sum() <= 1
    ]
    return work_of(window, np.concatenate([operators[:0], *parts]))


def norms_by_hand(window: Window) -> Indices:
    """A mean, a root, and a division by it. On CPUs, torch has no faster form of one that subtracts no mean."""
    trace = window.trace
    if not len(trace.rows(Kind.OPERATOR, named=f"^aten::({_LETTERS['m']})$")):
        return np.zeros(0, np.intp)
    calls = trace.rows(Kind.OPERATOR, named="^aten::")
    calls = calls[trace.enclosing(calls, Kind.OPERATOR) == NO_ROW]
    calls = calls[np.lexsort((trace.start[calls], trace.lane[calls]))]
    letters = np.full(len(calls), ord("-"), np.uint8)
    for letter, names in _LETTERS.items():
        letters[trace.mask(Kind.OPERATOR, named=f"^aten::({names})_?$")[calls]] = ord(letter)
    found = (each for each in _NORM.finditer(letters.tobytes()) if window.has_device or b"s" in each[0])
    return work_of(window, np.concatenate([calls[:0], *(calls[slice(*each.span())] for each in found)]))
