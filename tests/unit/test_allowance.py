"""How a window foresees its size. The jobs in test_bounds.py show that the bound holds."""

import pytest
import torch

from profagent._probe.allowance import OPERATOR_BYTES, PYTHON_CALL_BYTES, Allowance
from profagent._probe.schema import SIZE, Plan, PlannedWindow


def after_calls(megabytes):
    """A window of 300 MB whose Python calls all came since the watcher's look before last."""
    allowance = Allowance(torch, Plan("kineto", [], None, 1, None, window_bytes=300e6, stall_seconds=60), lambda: 1)
    wanted = PlannedWindow(kind="steps", first=1, steps=2, seconds=60, stack=True)
    assert allowance.refusal(wanted, on_device=False) == ""
    allowance.opened(wanted)
    allowance.python_calls.estimate = allowance.python_calls.latest_rise = megabytes * 1e6 / PYTHON_CALL_BYTES
    return allowance


@pytest.mark.parametrize(("megabytes", "reached"), [(60, ""), (200, SIZE)])
def test_the_next_step_is_foreseen_from_this_one_without_the_watchers_margin(megabytes, reached):
    assert after_calls(megabytes).exceeded_by_next_step() == reached


@pytest.mark.parametrize(("megabytes", "reached"), [(60, ""), (100, SIZE)])
def test_the_watcher_counts_the_calls_that_come_while_it_closes_the_window(megabytes, reached):
    assert after_calls(megabytes).exceeded_by_next_look() == reached


@pytest.mark.parametrize(
    ("earlier", "now", "reached"), [(0, 100, SIZE), (100, 100, ""), (100, 150, SIZE), (400, 100, SIZE)]
)
def test_a_late_watcher_leaves_a_step_that_an_earlier_window_showed_to_fit(earlier, now, reached):
    """In megabytes. The watcher sees the whole step at one look, as on a busy machine."""
    allowance = Allowance(torch, Plan("kineto", [], None, 1, None, window_bytes=300e6, stall_seconds=60), lambda: 1)
    wanted = PlannedWindow(kind="steps", first=1, steps=1, seconds=60)

    def record(megabytes):
        assert allowance.refusal(wanted, on_device=False) == ""
        allowance.opened(wanted)
        allowance.count_operators = lambda: allowance.operators_before + megabytes * 1e6 / OPERATOR_BYTES

    record(earlier)
    allowance.exceeded_by_next_step()
    allowance.closed(0)
    record(now)
    assert allowance.exceeded_by_next_look() == reached
