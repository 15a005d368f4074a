"""Finds large tensors that a step could do without, in a trace with shapes. A tensor is known by its size."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import zip_longest
from math import prod
from typing import Any, NamedTuple

import numpy as np

from .._probe.inputs import LEAST_SPARSE_SIDE
from .._records.summary import Oversized
from .._traces import arithmetic
from .._traces.arithmetic import Shape
from .._traces.links import NO_ROW, Indices
from .._traces.table import Kind, Trace, inputs_in
from .item_loops import in_the_job_s_code

LEAST_ELEMENTS = 1 << 18
LEAST_EXCESS = 8  # So many times as large as what the step needs of it.
MOST_FOUND = 4
_PRODUCTS = ("linear", "matmul", "mm", "bmm")
_TAKES = ("select", "diagonal", "diag", "trace")
_SUMS = ("sum", "mean", "norm", "linalg_norm", "linalg_vector_norm")


class _Call(NamedTuple):
    name: str
    shapes: list[Shape]  # Of its tensors, also those in a list.
    calls: int
    flops: int

    @property
    def result(self) -> Shape:
        """Of a product, or of two tensors that are broadcast. Otherwise empty."""
        left, right = [*self.shapes[self.name in ("addmm", "baddbmm") :], [], []][:2]
        if self.name == "linear":
            return left[:-1] + right[:1]
        if self.name in (*_PRODUCTS, "addmm", "baddbmm") and len(right) > 1:
            return _broadcast(left[:-2], right[:-2]) + left[-2:-1] + right[-1:]
        return _broadcast(left, right) if self.name in ("sub", "mul") and right else []


def _broadcast(left: Shape, right: Shape) -> Shape:
    return [max(pair) for pair in zip_longest(left[::-1], right[::-1], fillvalue=1)][::-1]


def _tensors(shapes: list[Any]) -> list[Shape]:
    listed = (each for entry in shapes if isinstance(entry, list) for each in (entry, *entry))
    return [each for each in listed if each and arithmetic.is_shape(each)]


def _calls(trace: Trace, rows: Indices) -> list[_Call]:
    found = []
    kinds = Counter(zip(trace.label[rows].tolist(), trace.detail[rows].tolist(), strict=True))
    for (label, detail), calls in kinds.items():
        if (inputs := inputs_in(trace.details[detail])) and (shapes := _tensors(inputs.shapes)):
            name = trace.names[label]
            counted = arithmetic.of(name, inputs) if arithmetic.is_counted(name) else None
            found.append(_Call(name.removeprefix("aten::"), shapes, calls, counted.flops if counted else 0))
    return found


def _is_part_of(part: Shape, whole: Shape) -> bool:
    if len(part) == len(whole):
        return sum(a != b for a, b in zip(part, whole, strict=True)) == 1 and prod(part) < prod(whole)
    return any(part == whole[:at] + whole[at + 1 :] for at in range(len(whole)))


def _is_mostly_dropped(product: _Call, users: list[_Call], forward: list[_Call]) -> bool:
    takes, slices = (sum(each.calls for each in users if each.name in names) for names in (_TAKES, ("slice",)))
    whole = product.result
    if not takes + slices or takes > product.calls or slices > product.calls * len(whole):
        return False
    if not all(each.name in (*_TAKES, "slice") or arithmetic.is_view(each.name) for each in users):
        return False
    others = (shape for each in forward if each is not product for shape in each.shapes)
    return (
        0 < max((prod(shape) for shape in others if _is_part_of(shape, whole)), default=0) * LEAST_EXCESS <= prod(whole)
    )


def _is_a_sum_over_pairs(call: _Call, users: list[_Call]) -> bool:
    """Only a sum along a side that both tensors have is a product or a distance."""
    (left, right), whole, names = call.shapes[:2], call.result, {each.name for each in users}
    shared = any(a == b >= LEAST_EXCESS for a, b in zip(left[::-1], right[::-1], strict=False))
    between = {"pow", "square", "abs"} if call.name == "sub" else set()
    is_large = prod(whole) >= LEAST_EXCESS * max(prod(left), prod(right))
    return is_large and shared and bool(names - between) and names - between <= set(_SUMS)


def _is_a_needless_factor(product: _Call, users: list[_Call]) -> bool:
    """Of a @ b in (a @ b) @ x, or in (w + a @ b) @ x. A number may scale it. A layer's width is the model's design."""
    others = [each for each in users if each is not product and not arithmetic.is_view(each.name)]
    later = [each for each in others if each.name in _PRODUCTS]
    between = (each for each in others if each not in later)
    is_linear = all(each.name == "add" or (each.name in ("mul", "div") and len(each.shapes) == 1) for each in between)
    if product.name == "linear" or len(product.result) < 2 or not is_linear:
        return False
    making, *using = (prod(each.result) * each.shapes[0][-1] * each.calls for each in (product, *later))
    rows, columns = product.result[-2:]
    apart = sum(using) * product.shapes[0][-1] * (rows + columns) / (rows * columns)
    return 0 < apart * LEAST_EXCESS <= making + sum(using)


def _candidates(forward: list[_Call], everywhere: list[_Call]) -> Iterator[tuple[str, Shape]]:
    users: dict[int, list[_Call]] = defaultdict(list)
    for call in forward:
        for size in {prod(shape) for shape in call.shapes}:
            users[size].append(call)
    factors = [
        shape
        for call in forward
        for shape in call.shapes[: 2 * (call.name in _PRODUCTS)]
        if all(each.name in _PRODUCTS or arithmetic.is_view(each.name) for each in users[prod(shape)])
    ]
    learned = {prod(each.shapes[0]) for each in everywhere if each.name == "zero_"}
    # Only the probe can tell whether such a matrix is mostly zeros.
    yield from (("sparse", each) for each in factors if len(each) == 2 and each[0] == each[1] >= LEAST_SPARSE_SIDE)
    for call in forward:
        first, size = call.shapes[0], prod(call.result)
        if call.name in ("diag", "diag_embed") and [*first, first[-1]] in factors:
            yield "diagonal", [*first, first[-1]]
        elif call.name == "one_hot":
            wide = (each for each in factors if each[:-1] == first and each[-1] >= LEAST_EXCESS**2)
            yield from (("one_hot", each) for each in sorted(wide, key=prod)[-1:])
        elif call.name == "embedding" and prod(first) in learned:
            own = users[prod(first)]
            looked_up = sum(prod(each.shapes[-1]) * each.calls for each in own)
            if all(each.name == "embedding" for each in own) and looked_up * LEAST_EXCESS <= first[0]:
                yield "embedding", first
        elif size >= LEAST_ELEMENTS and call.name in _PRODUCTS and _is_mostly_dropped(call, users[size], forward):
            yield "dropped", call.result
        elif size >= LEAST_ELEMENTS and call.name in _PRODUCTS and _is_a_needless_factor(call, users[size]):
            yield ("merged" if any(each.name == "add" for each in users[size]) else "factor"), call.result
        elif size >= LEAST_ELEMENTS and call.name in ("sub", "mul") and _is_a_sum_over_pairs(call, users[size]):
            yield ("distances" if call.name == "sub" else "products"), call.result


def _shares(calls: list[_Call], size: int, cause: str) -> dict[str, float]:
    own: Counter[str] = Counter()
    whole: Counter[str] = Counter()
    for call in calls:
        sizes = [*map(prod, call.shapes), prod(call.result)]
        whole[call.name] += (call.flops or sum(sizes)) * call.calls
        if cause == "merged" and call.flops:  # The plain weight must still be multiplied.
            sizes = sizes[-1:]
        own[call.name] += (call.flops * (size in sizes) or size * sizes.count(size)) * call.calls
    return {f"aten::{name}": round(min(1.0, part / whole[name]), 3) for name, part in own.items() if part}


def of(trace: Trace, rows: Indices) -> list[Oversized]:
    """`rows` are the operators that have shapes."""
    # An extension's operator may use a tensor too. What compiled code does between its products is not recorded.
    calls = np.union1d(rows, trace.rows(Kind.OPERATOR, named="^(?!aten::)"))
    around = trace.enclosing(calls, Kind.OPERATOR, Kind.ANNOTATION, named="^aten::|^Torch-Compiled|^CompiledFunction")
    outermost = np.compress(around == NO_ROW, calls)
    everywhere = [each for each in _calls(trace, rows) if not re.search("empty|as_strided", each.name)]
    found = {
        prod(shape): (cause, shape)
        for cause, shape in _candidates(_calls(trace, in_the_job_s_code(trace, outermost)), everywhere)
        if LEAST_ELEMENTS <= prod(shape) <= arithmetic.MOST_ELEMENTS
    }
    largest = sorted(found.items(), reverse=True)[:MOST_FOUND]
    return [Oversized(cause, shape, _shares(everywhere, size, cause)) for size, (cause, shape) in largest]
