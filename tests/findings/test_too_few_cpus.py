import pytest

from profagent._analysis import verdict
from profagent._probe.schema import CpuUse
from profagent._records.archived import Facts
from sampled import FORWARD_PASS
from synthetic import (
    logged,
    run_evidence,
    sampled,
    savings,
    step_log,
)


@pytest.mark.parametrize(("cores", "rules"), [(3.9, ["too_few_cpus"]), (2, ["loader_starvation"])])
def test_workers_that_fill_all_cores_need_more_cores(tmp_path, cores, rules):
    found = sampled(run_evidence(tmp_path), cores=cores)
    for summary in found.ranks:
        summary.split.loader, summary.facts = 100, Facts(loader_workers=8, cpus=[0, 1])
    for log in found.logs:
        log.log = step_log([0.1] * 200, loader=0.06)
    findings = verdict.judge(found).findings
    assert [each.rule for each in findings] == rules and all("--cpus-per-task" in each.fix for each in findings)


@pytest.mark.parametrize(("wait", "saved"), [(0.03, 0.58), (0.0, 0.4)])
def test_waits_for_the_loader_and_for_the_cores_that_its_workers_hold_are_one_finding(wait, saved):
    use = CpuUse(steps=100, wall=10, user=6 * (1 - 10 * wait), running=6 * (1 - 10 * wait), queued=4 * (1 - 10 * wait))
    log = {"buckets": step_log([0.1] * 100, wait).buckets, "cpu": use}
    run = logged(log=log, stacks={FORWARD_PASS: 10}, loader_workers=8, threads=1, cpus=[0, 1])
    assert list(savings(run).values()) == [pytest.approx(saved, abs=0.02)]
