import pytest
from pytest import approx

from profagent._probe.schema import CpuUse, Loader
from sampled import FORWARD_PASS
from synthetic import (
    first_finding,
    logged,
    savings,
)


def crowded(threads, ranks=1, queued=6.0, user=40.0):
    use = CpuUse(100, 10.0, user / ranks, 10 - queued, queued)
    return logged(ranks=ranks, log={"cpu": use}, threads=threads, cpus=[0, 1, 2, 3])


def test_ranks_that_share_cores_are_counted_together():
    assert savings(crowded(4, ranks=4)) == {"too_many_threads": approx(0.6)}
    assert "set_num_threads(1)" in first_finding(crowded(4, ranks=4))["fix"]


def test_neither_a_busy_machine_nor_threads_that_cost_nothing_are_blamed():
    assert (savings(crowded(4, user=16)), savings(crowded(8, queued=0.2))) == ({"busy_machine": approx(0.6)}, {})


def test_a_job_that_fills_its_cores_itself_cannot_blame_other_programs():
    assert "OPENBLAS_NUM_THREADS=1" in first_finding(crowded(4))["fix"]


def test_another_library_s_threads_hold_up_each_of_torch_s():
    found = logged(log={"cpu": CpuUse(100, 10.0, 20, 8.5, 1.5)}, stacks={FORWARD_PASS: 10}, threads=2, cpus=[0, 1])
    assert savings(found) == {"too_many_threads": approx(0.3, abs=0.01)}


def test_a_thread_that_mostly_sleeps_loses_no_more_than_it_waited_for_a_core():
    assert savings(logged(log={"cpu": CpuUse(100, 10.0, 0.3, 0.3, 0.7)}, threads=1, cpus=[0])) == {}


@pytest.mark.parametrize(("computing", "rule"), [(0.03, "too_few_cpus"), (0.001, "busy_machine")])
def test_workers_take_no_more_of_a_core_than_they_use(computing, rule):
    loader = Loader([], 4, False, False, 1, 100, 0.0, computing)
    run = logged(
        log={"cpu": CpuUse(100, 10.0, 7.0, 7.0, 3.0), "loaders": [loader]}, threads=1, cpus=[0, 1], loader_workers=4
    )
    assert list(savings(run)) == [rule]


def test_a_flag_that_sets_the_threads_is_named():
    run = crowded(8)
    run.arguments = {"--epochs": "8", "--max-threads": "8"}
    assert first_finding(run)["fix"].startswith("Pass --max-threads 4.")
