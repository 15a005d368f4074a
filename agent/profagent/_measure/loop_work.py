"""What the turns of the user's loops call, from the probe's marks in a trace with shapes."""

import re
from collections import Counter, defaultdict

import numpy as np

from .._probe.loop_marks import TURN_MARK
from .._records.summary import LoopWork
from .._traces.links import NO_ROW, Floats, Indices
from .._traces.table import Kind, Trace, inputs_in
from .busy import SHORT_CALL_MS

LEAST_TURNS = 4
MOST_LOOPS, MOST_NAMES = 16, 24
_MARK = re.escape(TURN_MARK) + r"(\d{1,9}) (\d{1,9}) (\S{1,200})$"


def _turns(trace: Trace) -> dict[tuple[int, str], Floats]:
    """For each loop by its line and function, a row for each mark: its time, and the turn that it ends."""
    marks = defaultdict(list)
    rows = trace.rows(Kind.ANNOTATION, named=f"^{_MARK}")
    for row in rows[np.argsort(trace.start[rows])].tolist():
        if found := re.match(_MARK, trace.name(row)):
            marks[int(found[2]), found[3]].append((trace.start[row], int(found[1])))
    return {loop: np.array(own) for loop, own in marks.items()}


def _shapes(trace: Trace, detail: int) -> str:
    return str(inputs.shapes[:1]) if (inputs := inputs_in(trace.details[detail])) else ""


def _overhead(trace: Trace, calls: Indices) -> float:
    """Of their time. Joining calls leaves the work of the long ones."""
    lengths = trace.end[calls] - trace.start[calls]
    return round(float(np.minimum(lengths, 1000 * SHORT_CALL_MS).sum() / (lengths.sum() or 1)), 3)


def of(trace: Trace) -> list[LoopWork]:
    loops = {loop: marks for loop, marks in _turns(trace).items() if marks[:, 1].max() >= LEAST_TURNS}
    if not loops:
        return []
    calls = trace.rows(Kind.OPERATOR, named="^aten::")
    calls = calls[trace.enclosing(calls, Kind.OPERATOR, named="^aten::") == NO_ROW]
    calls = calls[trace.enclosing(calls, Kind.LOADER) == NO_ROW]
    forward = trace.forward_of(calls)
    with_forward = np.count_nonzero(forward != NO_ROW)
    gradients = trace.rows(Kind.OPERATOR, named="^torch::autograd::AccumulateGrad")
    weights = {_shapes(trace, each) for each in np.unique(trace.detail[gradients])}
    found = []
    for (line, function), marks in loops.items():
        # A loop's first turn has no mark before it, so the others stand for it.
        is_a_turn = np.concatenate([[False], np.diff(marks[:, 1]) == 1, [False]])
        inside = is_a_turn[np.searchsorted(marks[:, 0], trace.start[calls])]
        if not inside.any():
            continue
        behind = ~inside & (forward != NO_ROW) & is_a_turn[np.searchsorted(marks[:, 0], trace.start[forward])]
        own, seen, most = calls[inside], int(is_a_turn.sum()), int(marks[:, 1].max())
        shapes = [_shapes(trace, each) for each in trace.detail[own].tolist()]
        kinds = Counter(zip(trace.label[own].tolist(), shapes, strict=True))
        of_weights = [each for each in shapes if each in weights]
        found.append(
            LoopWork(
                line=line,
                function=function,
                turns=most,
                calls=round(len(own) * len(marks) / seen),
                overhead=_overhead(trace, calls[inside | behind]),
                backward=round(min(1.0, float(behind.sum() * len(marks) / seen / max(1, with_forward))), 3),
                operators=[name for name, _ in Counter(map(trace.name, own.tolist())).most_common(MOST_NAMES)],
                is_uniform=sum(times for times in kinds.values() if times >= most - 1) > len(own) * 3 / 4,
                is_over_weights=len(set(of_weights)) > 1 and len(of_weights) >= seen / 2,
            )
        )
    return sorted(found, key=lambda each: -each.calls)[:MOST_LOOPS]
