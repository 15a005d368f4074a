import pytest
from pytest import approx

from synthetic import (
    costs,
    report_on,
    run_evidence,
    sampled,
)


def test_a_gpu_that_never_works_costs_its_hours(tmp_path):
    (finding,) = report_on(sampled(run_evidence(tmp_path), lambda n: (90, ""), lambda n: (0, "")))["findings"]
    assert (finding["title"], finding["gpu_hours"]) == ("1 of the job's 2 GPUs did no work", approx(9 / 60))


@pytest.mark.parametrize("use", [lambda n: (5 * (n == 3), ""), lambda n: (None, "")], ids=["once busy", "unknown"])
def test_one_busy_sample_or_an_unknown_use_is_no_finding(tmp_path, use):
    assert costs(report_on(sampled(run_evidence(tmp_path), lambda n: (90, ""), use))) == {}
