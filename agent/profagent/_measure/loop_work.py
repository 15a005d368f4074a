"""What the turns of the user's loops call, from the probe's marks in a trace with shapes."""

import re
from collections import Counter, defaultdict

import numpy as np

from .._probe.loop_marks import TURN_MARK
from .._records.summary import LoopWork
from .._traces.links import NO_ROW, Floats, Indices
from .._traces.names import BACKWARD_NODE
from .._traces.table import Kind, Trace, inputs_in
from .busy import SHORT_CALL_MS

LEAST_TURNS = 4
MOST_LOOPS, MOST_NAMES = 16, 24
_MARK = "^" + re.escape(TURN_MARK) + r"(\d{1,9}) (\d{1,9}) (\S{1,200})$"


def _marks(trace: Trace) -> dict[tuple[int, str], Floats]:
    """For each loop by its line and function, a row for each mark: its time, and the turn that it ends."""
    marks = defaultdict(list)
    rows = trace.rows(Kind.ANNOTATION, named=_MARK)
    for row in rows[np.argsort(trace.start[rows])].tolist():
        if found := re.match(_MARK, trace.name(row)):
            marks[int(found[2]), found[3]].append((trace.start[row], int(found[1])))
    return {loop: np.array(own) for loop, own in marks.items()}


class _Step:
    def __init__(self, trace: Trace) -> None:
        calls = trace.rows(Kind.OPERATOR, named="^aten::")
        calls = calls[trace.enclosing(calls, Kind.OPERATOR, named="^aten::") == NO_ROW]
        self.trace, self.lengths = trace, trace.end - trace.start
        self.calls = calls[trace.enclosing(calls, Kind.LOADER) == NO_ROW]
        self.nodes = trace.rows(Kind.OPERATOR, named=BACKWARD_NODE)
        self.forward_of_calls, self.forward_of_nodes = trace.forward_of(self.calls), trace.forward_of(self.nodes)
        gradients = trace.rows(Kind.OPERATOR, named="^torch::autograd::AccumulateGrad")
        self.weights = Counter(shape for shapes in self._shapes(gradients) for shape in shapes[:1])

    def _shapes(self, rows: Indices) -> list[list[str]]:
        given = (inputs_in(self.trace.details[each]) for each in self.trace.detail[rows].tolist())
        return [list(map(str, each.shapes)) if each else [] for each in given]

    def _overhead(self, calls: Indices) -> float:
        """Of their time. Joining calls leaves the work of the long ones."""
        lengths = self.lengths[calls]
        return float(np.minimum(lengths, 1000 * SHORT_CALL_MS).sum() / (lengths.sum() or 1))

    def _own_weights(self, calls: Indices) -> float:
        """A layer that the turns share is called more often than there are weights of its shape."""
        layers = calls[self.trace.mask(Kind.OPERATOR, named="::(linear|conv|embedding)")[calls]]
        used = Counter(shape for shapes in self._shapes(layers) for shape in shapes if shape in self.weights)
        return sum(times for shape, times in used.items() if times <= self.weights[shape]) / (self.weights.total() or 1)

    def loop(self, line: int, function: str, marks: Floats) -> LoopWork | None:
        """A loop's first turn has no mark before it, so the others stand for it."""
        is_a_turn = np.concatenate([[False], np.diff(marks[:, 1]) == 1, [False]])
        is_inside = np.append(is_a_turn[np.searchsorted(marks[:, 0], self.trace.start)], False)  # NO_ROW is the last.
        own, seen, turns = self.calls[is_inside[self.calls]], int(is_a_turn.sum()), int(marks[:, 1].max())
        if not len(own):
            return None
        scale, names = len(marks) / seen, list(map(self.trace.name, own.tolist()))
        behind = self.nodes[is_inside[self.forward_of_nodes] & ~is_inside[self.nodes]]
        backward = self.lengths[behind].sum() / (self.lengths[self.nodes[self.forward_of_nodes != NO_ROW]].sum() or 1)
        first_shapes = ["".join(each[:1]) for each in self._shapes(own)]
        alike = sum(times for times in Counter(zip(names, first_shapes, strict=True)).values() if times >= turns - 1)
        of_weights = [each for each in first_shapes if each in self.weights]
        return LoopWork(
            line=line,
            function=function,
            turns=turns,
            calls=round(len(own) * scale),
            overhead=round(self._overhead(self.calls[is_inside[self.calls] | is_inside[self.forward_of_calls]]), 3),
            backward=round(min(1.0, float(backward) * scale), 3),
            operators=[name for name, _ in Counter(names).most_common(MOST_NAMES)],
            is_uniform=alike > len(own) * 3 / 4,
            is_over_weights=len(set(of_weights)) > 1 and len(of_weights) >= seen / 2,
            own_weights=round(min(1.0, self._own_weights(own) * scale), 3),
        )


def of(trace: Trace) -> list[LoopWork]:
    loops = {loop: marks for loop, marks in _marks(trace).items() if marks[:, 1].max() >= LEAST_TURNS}
    if not loops:
        return []
    step = _Step(trace)
    found = filter(None, (step.loop(*loop, marks) for loop, marks in loops.items()))
    return sorted(found, key=lambda each: -each.calls)[:MOST_LOOPS]
