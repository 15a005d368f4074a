import pytest
from pytest import approx

from profagent._analysis import verdict
from profagent._probe.schema import CpuUse
from profagent._records.summary import Split, Step
from sampled import BACKWARD_PASS, FORWARD_PASS, own
from synthetic import GpuTrace, first_finding, logged, report_on, run_evidence, savings


def test_a_straggler_among_64_ranks_has_its_host_and_gpu_hours(tmp_path):
    (finding,) = verdict.judge(run_evidence(tmp_path, ranks=64, late=42)).findings
    assert (finding.rule, finding.cause, finding.ranks, finding.hosts) == ("straggler", "compute", [42], ["n5"])
    assert finding.lost_share == approx(0.48 * 20 / 25, abs=0.03)
    assert finding.gpu_hours == approx(finding.lost_share * 25 * 64 / 3600, rel=0.01)


def test_equal_ranks_have_none(tmp_path):
    assert report_on(run_evidence(tmp_path, ranks=16))["verdict"] == "no large stall"


def late_in_the_window(hosts=1, ranks=2, late=(1,), **options):
    found = logged(GpuTrace().steps(lambda t: t.work(100_000, "aten::mm")), ranks=ranks, hosts=hosts, **options)
    for summary in found.ranks:
        split = Split(compute=100) if summary.rank in late else Split(compute=30, communication=70)
        summary.split, summary.steps = split, [Step(number, 100, split) for number in range(4)]
    return found


def test_a_window_that_the_step_log_contradicts_is_not_charged():
    assert savings(late_in_the_window()) == {"straggler": approx(0.7)}
    assert savings(late_in_the_window(walls=[0.031] * 100)) == {}


def test_equal_cpu_time_over_the_run_is_equal_work():
    assert list(savings(late_in_the_window(log={"cpu": CpuUse(80, 8.0, 3.0, 3.0, 4.0)}))) == ["busy_machine"]


@pytest.mark.parametrize(("hosts", "late", "blamed"), [(1, (1,), False), (2, (2, 3), True), (2, (3,), False)])
def test_a_node_is_blamed_only_where_its_ranks_differ_from_another_s(hosts, late, blamed):
    assert ("--exclude=n1" in first_finding(late_in_the_window(hosts, 4, late))["fix"]) == blamed
    assert "n0" not in first_finding(late_in_the_window(hosts, 4, late))["fix"]


def test_an_armed_job_s_cpu_times_show_a_straggler():
    found = logged(ranks=2, backend="gloo", log=lambda rank: {"cpu": CpuUse(80, 8.0, 0, 2.4 + 5.6 * rank, 0)})
    assert (first_finding(found)["ranks"], savings(found)) == ([1], {"straggler": approx(0.7)})


def test_on_cpus_samples_show_a_rank_that_is_late_only_in_some_steps():
    found = logged(ranks=2, backend="gloo", stacks={FORWARD_PASS: 3, BACKWARD_PASS: 7})
    found.stack_samples[0] = logged(stacks={FORWARD_PASS: 3, BACKWARD_PASS: 2, own("dump:9"): 5}).stack_samples[0]
    finding = first_finding(found)
    assert (finding["rule"], finding["ranks"], finding["where"]["line"]) == ("straggler", [0], 9)
    assert finding["step_share"] == approx(0.5, abs=0.01)
