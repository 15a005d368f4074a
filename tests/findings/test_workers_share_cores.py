from pytest import approx

from synthetic import first_finding, logged, savings, step_log


def starved(worker_cpus, **facts):
    buckets = step_log([0.1] * 100, loader=0.06).buckets
    return logged(log={"buckets": buckets}, loader_workers=4, worker_cpus=worker_cpus, **facts)


def test_the_fix_fits_what_confines_them():
    assert savings(starved([0], cpus=[0])) == {"workers_share_cores": approx(0.6)}
    assert "--cpus-per-task=5" in first_finding(starved([0], cpus=[0]))["fix"]
    assert "unset OMP_PROC_BIND" in first_finding(starved([0], variables={"OMP_PROC_BIND": "true"}))["fix"]


def test_workers_with_a_core_each_are_only_slow():
    assert list(savings(starved([0, 1, 2, 3]))) == ["loader_starvation"]
