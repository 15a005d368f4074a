import pytest
from pytest import approx

from synthetic import (
    report_on,
    run_evidence,
)


def paused(tmp_path, cause, seconds):
    walls = [0.1 + seconds * (step % 20 == 0) for step in range(1, 201)]
    sightings = {step: [(cause, "train.py:9 in pause")] for step in range(20, 201, 20)}
    return report_on(run_evidence(tmp_path, start_up=20, walls=walls, sightings=sightings))["findings"]


@pytest.mark.parametrize("cause", ["evaluation", "checkpoint"])
def test_pauses_have_their_cause_line_and_cost(tmp_path, cause):
    (finding,) = paused(tmp_path, cause, 4)
    assert (finding["rule"], finding["cause"], finding["lost_share"]) == ("pauses", cause, approx(0.5, abs=0.01))
    assert "10 pauses took 40 s" in finding["message"] and "train.py:9" in finding["message"]


def test_short_pauses_are_no_finding(tmp_path):
    assert paused(tmp_path, "checkpoint", 0.15) == []
