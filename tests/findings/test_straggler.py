from pytest import approx

from profagent._analysis import verdict
from synthetic import report_on, run_evidence


def test_a_straggler_among_64_ranks_has_its_host_and_gpu_hours(tmp_path):
    (finding,) = verdict.judge(run_evidence(tmp_path, ranks=64, late=42)).findings
    assert (finding.rule, finding.cause, finding.ranks, finding.hosts) == ("straggler", "compute", [42], ["n5"])
    assert finding.lost_share == approx(0.48 * 20 / 25, abs=0.03)
    assert finding.gpu_hours == approx(finding.lost_share * 25 * 64 / 3600, rel=0.01)


def test_equal_ranks_have_none(tmp_path):
    assert report_on(run_evidence(tmp_path, ranks=16))["verdict"] == "nothing to fix"
