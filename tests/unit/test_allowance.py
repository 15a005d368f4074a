"""How a window with `stack` foresees its size. The jobs in test_bounds.py show that the bound holds."""

import pytest
import torch

from profagent._probe.allowance import PYTHON_CALL_BYTES, Allowance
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
