"""What the turns of the user's loops call, from the probe's marks in a trace with shapes."""

import re
from collections import Counter, defaultdict

import numpy as np

from .._probe.loop_marks import TOTAL_MARK, TURN_MARK
from .._records.summary import LoopWork
from .._traces.links import NO_ROW, Floats, Indices
from .._traces.names import BACKWARD_NODE
from .._traces.table import Kind, Trace, inputs_in
from .busy import SHORT_CALL_MS

MOST_LOOPS, MOST_NAMES = 16, 24
Loop = tuple[int, str]  # Its line and function.


def _marks(trace: Trace, words: str, numbers: int) -> dict[Loop, Floats]:
    """A row for each mark: its time, and its numbers."""
    pattern = "^" + re.escape(words) + r"(\d{1,9}) (\S{1,200})" + r" (\d{1,9})" * numbers + "$"
    marks, rows = defaultdict(list), trace.rows(Kind.ANNOTATION, named=pattern)
    for row in rows[np.argsort(trace.start[rows])].tolist():
        if found := re.match(pattern, trace.name(row)):
            marks[int(found[1]), found[2]].append((trace.start[row], *map(int, found.groups()[2:])))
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
        """Of their time. Joining calls leaves the work of the long ones. Any one call may have lost its core."""
        alike = defaultdict(list)
        for row in calls.tolist():
            alike[self.trace.label[row], self.trace.detail[row]].append(self.lengths[row])
        lengths = np.concatenate([np.full(len(each), np.median(each)) for each in alike.values()])
        return float(np.minimum(lengths, 1000 * SHORT_CALL_MS).sum() / (lengths.sum() or 1))

    def _own_weights(self, calls: Indices, scale: float) -> float:
        """A layer that the turns share is called more often than there are weights of its shape."""
        layers = calls[self.trace.mask(Kind.OPERATOR, named="::(linear|conv|embedding)")[calls]]
        used = Counter(shape for shapes in self._shapes(layers) for shape in shapes if shape in self.weights)
        own = sum(times for shape, times in used.items() if times * scale < 2 * self.weights[shape])
        return own * scale / (self.weights.total() or 1)

    def loop(self, line: int, function: str, marks: Floats, turns: int, in_all: int) -> LoopWork | None:
        """The turns that lie between two marks stand for all."""
        is_a_turn = np.concatenate([[False], np.diff(marks[:, 1]) == 1, [False]])
        is_inside = np.append(is_a_turn[np.searchsorted(marks[:, 0], self.trace.start)], False)  # NO_ROW is the last.
        own, seen = self.calls[is_inside[self.calls]], int(is_a_turn.sum())
        if not len(own):
            return None
        scale, names = in_all / seen, list(map(self.trace.name, own.tolist()))
        behind = self.nodes[is_inside[self.forward_of_nodes] & ~is_inside[self.nodes]]
        backward = self.lengths[behind].sum() / (self.lengths[self.nodes[self.forward_of_nodes != NO_ROW]].sum() or 1)
        first_shapes = ["".join(each[:1]) for each in self._shapes(own)]
        alike = sum(
            times for times in Counter(zip(names, first_shapes, strict=True)).values() if times >= min(turns - 1, seen)
        )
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
            own_weights=round(min(1.0, self._own_weights(own, scale)), 3),
        )


def of(trace: Trace) -> list[LoopWork]:
    marks, totals = _marks(trace, TURN_MARK, 1), _marks(trace, TOTAL_MARK, 2)
    loops = {loop: own[0, 1:] for loop, own in totals.items() if loop in marks}
    if not loops:
        return []
    step = _Step(trace)
    found = filter(None, (step.loop(*loop, marks[loop], *map(int, turns)) for loop, turns in loops.items()))
    return sorted(found, key=lambda each: -each.calls)[:MOST_LOOPS]
