"""The step log, and sets of time."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from profagent._measure.intervals import Spans
from profagent._probe import steplog
from synthetic import step_log


def test_the_step_log_is_bounded_and_loses_no_time():
    walls = [0.05 + 3 * (step % 1000 == 0) for step in range(1, 100_001)]
    log = step_log(walls, loader=0.01)
    assert len(log.buckets) <= steplog.MAX_BUCKETS and sum(each.steps for each in log.buckets) == len(walls) - 1
    assert sum(each.wall for each in log.buckets) == pytest.approx(sum(walls[1:]))
    assert [(each.count, each.seconds) for each in log.pauses] == [(100, pytest.approx(300))]


intervals = st.lists(st.tuples(st.integers(0, 40), st.integers(0, 9)), max_size=8)


@given(intervals, intervals, st.integers(0, 50))
def test_intervals_behave_as_sets(first, second, until):
    def both(pairs):
        starts = np.array([start for start, _ in pairs], float)
        cells = {cell for start, length in pairs for cell in range(start, start + length)}
        return Spans.union(starts, starts + [length for _, length in pairs]), cells

    (a, x), (b, y) = both(first), both(second)
    assert [(a | b).total, (a & b).total, (a - b).total] == [len(x | y), len(x & y), len(x - y)]
    assert a.before(np.array([float(until)]))[0] == sum(cell < until for cell in x)
    if x:
        assert a.time_at(np.array([until % len(x) + 0.5]))[0] == sorted(x)[until % len(x)] + 0.5
