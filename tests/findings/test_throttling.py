import pytest

from synthetic import (
    report_on,
    run_evidence,
    sampled,
)


@pytest.mark.parametrize(("samples", "found"), [(3, [("throttling", "thermal", ["n0"])]), (1, [])])
def test_throttling_must_last(tmp_path, samples, found):
    report = report_on(sampled(run_evidence(tmp_path), lambda n: (90, "thermal" * (n < samples))))
    assert [(each["rule"], each["cause"], each["hosts"]) for each in report["findings"]] == found
