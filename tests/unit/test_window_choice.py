"""Which of a run's windows a report shows."""

import msgspec
import pytest

from profagent._probe.schema import Recorded
from synthetic import GpuTrace, healthy, logged, report_on

FIRST_STEPS = {"steps5-9": 5, "steps51-55": 51, "steps57-61": 57}


@pytest.mark.parametrize(
    ("spoiled", "slowed", "shown"),
    [
        ([], [], "steps57-61"),
        (["steps57-61"], [], "steps51-55"),
        (["steps51-55"], ["steps57-61"], "steps5-9"),
        (["steps57-61"], ["steps5-9", "steps51-55"], "steps51-55"),
    ],
)
def test_the_latest_is_shown_that_no_pause_spoiled_and_that_kept_the_usual_pace(spoiled, slowed, shown):
    found = logged(GpuTrace().steps(healthy), walls=[0.1] * 100, log={"spoiled_windows": spoiled})
    (summary,), (log,) = found.ranks, found.logs
    found.windows = {name: [msgspec.structs.replace(summary, window=name)] for name in FIRST_STEPS}
    log.windows = [(name, first, 5) for name, first in FIRST_STEPS.items()]
    log.log.disturbed = [Recorded(first, 0.2 if name in slowed else 0.1, 0.0) for name, first in FIRST_STEPS.items()]
    found.choose_window(None)
    assert found.window == shown


def test_a_window_of_an_earlier_count_does_not_stand_in_for_one_that_cannot_be_judged():
    found = logged(GpuTrace().steps(healthy), log={"spoiled_windows": ["calls5-9"]})
    (summary,), (log,) = found.ranks, found.logs
    found.windows = {"calls5-9": [summary], "steps5-9": [msgspec.structs.replace(summary, spoiled_by="start-up")]}
    log.windows = [(name, 5, 5) for name in found.windows]
    found.choose_window(None)
    assert found.window == "steps5-9"


def test_a_rank_s_facts_are_the_whole_run_s_however_early_its_window_was_shipped():
    evidence = logged(GpuTrace().steps(healthy), ranks=2, peak_device_bytes=1 << 30)
    for summary in evidence.ranks:
        summary.facts.peak_device_bytes = 1 << 20
    assert [rank["facts"]["peak_device_bytes"] for rank in report_on(evidence)["ranks"]] == [1 << 30] * 2
