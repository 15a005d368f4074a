"""Finds the training steps of a trace, as the host saw them."""

import re
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from .._traces.links import Floats, Indices
from .._traces.names import OPTIMIZER_STEP
from .._traces.table import Kind, Trace
from .intervals import Spans
from .launches import Launches

LEAST_WORK_IN_MARKS = 0.5  # Ranges are steps only if they hold this share of the work around them.
_STEP_WORD = r"(?:(?<![a-z])(?i:step|iteration|iter|batch)|Step|Iteration|Iter|Batch)"
# "step 12", "train/iter_3", "Iteration #4 of 10", "batch[7]".
_NUMBERED_MARK = re.compile(rf"{_STEP_WORD}[ _#:=/.\[(-]*(\d{{1,15}})(?!\d)")
# "train_step", "iteration", and the ranges that SGLang and vLLM put around each pass of their model.
_PLAIN_MARK = re.compile(rf"{_STEP_WORD}$|^step\[|^execute_(\d+_)?context_")
_PART_OF_A_STEP = r"(?i)^(?!.*(optim|schedul|scaler|::|micro|load|fetch|(get|next|prepare)[ _]?batch|<))"


@dataclass
class Steps:
    numbers: list[int]
    start: Floats
    end: Floats
    marked: Spans | None = None  # The job's own ranges, where they define the steps. Time can pass between them.

    def only(self, kept: Indices) -> "Steps":
        return Steps([self.numbers[at] for at in kept.tolist()], self.start[kept], self.end[kept], self.marked)


def find(trace: Trace, launches: Launches) -> Steps:
    return (
        _profiler_steps(trace)
        or _marked_steps(trace, launches, _NUMBERED_MARK)
        or _optimizer_steps(trace)
        or _marked_steps(trace, launches, _PLAIN_MARK)
        or Steps([], np.zeros(0), np.zeros(0))
    )


def _profiler_steps(trace: Trace) -> Steps | None:
    rows = trace.rows(Kind.STEP)
    if not len(rows):
        return None
    rows = rows[np.argsort(trace.start[rows])][: trace.whole_steps]
    lengths = trace.end[rows] - trace.start[rows]
    # A profiler that stops just after a step leaves a stub of the next.
    if trace.whole_steps is None and len(rows) > 1 and lengths[-1] < 0.1 * lengths[:-1].min():
        rows = rows[:-1]
    digits = [re.search(r"\d{1,15}", trace.name(row)) for row in rows]
    return Steps([int(d[0]) if d else n for n, d in enumerate(digits)], trace.start[rows], trace.end[rows])


def _optimizer_steps(trace: Trace) -> Steps | None:
    rows = trace.rows(Kind.ANNOTATION, Kind.OPERATOR, named=OPTIMIZER_STEP)
    if len(rows) < 2 or len(set(trace.label[rows].tolist())) > 1:
        return None
    ends = Spans.of(trace, rows).end
    return Steps(list(range(2, len(ends) + 1)), ends[:-1], ends[1:]) if len(ends) > 1 else None


def _marked_steps(trace: Trace, launches: Launches, pattern: re.Pattern[str]) -> Steps | None:
    """Of the series of ranges that are named like steps, the one that holds most of the work."""
    named = trace.rows(Kind.ANNOTATION, Kind.OPERATOR, named=f"(?:{pattern.pattern})")
    series: dict[tuple[int, str], list[int]] = defaultdict(list)
    for row in named.tolist():
        if re.search(_PART_OF_A_STEP, name := trace.name(row)):
            stem = re.split(r"[\d\[]", name, maxsplit=1)[0] if pattern is _PLAIN_MARK else re.sub(r"\d+", "", name)
            series[int(trace.lane[row]), stem].append(row)
    if not series:
        return None
    if len(launches.rows):
        work = np.sort(np.where(np.isnan(launches.call_start), trace.start[launches.rows], launches.call_start))
    else:
        operators = np.setdiff1d(trace.rows(Kind.OPERATOR), named)
        work = np.sort(trace.start[operators if len(operators) else named])

    def held(start: Floats, end: Floats) -> int:
        return int((np.searchsorted(work, end) - np.searchsorted(work, start)).sum())

    best, most = None, (0, 0.0)
    for members in series.values():
        rows = np.array(members)[np.argsort(trace.start[members], kind="stable")]
        start, end = trace.start[rows], trace.end[rows]
        if len(rows) < 2 or (start[1:] < end[:-1] - 0.01 * (end - start)[:-1]).any():
            continue
        # Of two series that hold the same work, such as steps and their batches, the outer one is longer.
        merit = held(start, end), float((end - start).sum())
        if merit > most and merit[0] >= max(1, LEAST_WORK_IN_MARKS * held(start[:1], end[-1:])):
            best, most = rows, merit
    if best is None:
        return None
    numbers = [int(found[1]) if (found := _NUMBERED_MARK.search(trace.name(row))) else 0 for row in best.tolist()]
    if len(set(numbers)) < len(numbers):  # They have no numbers, or count anew in each epoch.
        numbers = list(range(1, len(best) + 1))
    # A loop fetches its batch before the range opens, so the time between two ranges belongs to the later step.
    return Steps(numbers, np.append(trace.start[best[0]], trace.end[best[:-1]]), trace.end[best], Spans.of(trace, best))


def working_stretch(busy: Spans) -> tuple[float, float]:
    """Without steps: first event to last, less one long wait at either end, which is the profiler's own doing."""
    first, last = 0, len(busy.start) - 1
    gaps = busy.start[1:] - busy.end[:-1]
    if len(gaps) and gaps.max() > 0.5 * (busy.end[-1] - busy.start[0]):
        widest = int(gaps.argmax())
        work_before = float(busy.before(busy.end[widest : widest + 1])[0])
        if work_before < 0.02 * busy.total:
            first = widest + 1
        elif work_before > 0.98 * busy.total:
            last = widest
    return float(busy.start[first]), float(busy.end[last])
