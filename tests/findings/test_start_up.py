import pytest
from pytest import approx

from synthetic import (
    costs,
    report_on,
    run_evidence,
)


@pytest.mark.parametrize(
    ("seconds", "steps", "expected"), [(60, 200, {"start_up": approx(0.75, abs=0.01)}), (25, 200, {}), (60, 2000, {})]
)
def test_start_up_must_be_long_and_a_large_share(tmp_path, seconds, steps, expected):
    assert costs(report_on(run_evidence(tmp_path, start_up=seconds, walls=[0.1] * steps))) == expected
