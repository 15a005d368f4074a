from pytest import approx

from profagent._probe.schema import WorkerRestarts
from synthetic import (
    first_finding,
    logged,
    savings,
    step_log,
)


def waiting(per_step, restarts):
    buckets = step_log([0.1] * 100, loader=per_step).buckets
    return logged(log={"buckets": buckets, "restarts": restarts}, loader_workers=2)


def test_restarts_are_the_root_of_the_wait_for_data():
    found = waiting(0.05, WorkerRestarts(10, 4.9))
    assert savings(found) == {"worker_restarts": approx(0.49, abs=0.01)}
    assert "persistent_workers=True" in first_finding(found)["fix"]


def test_a_loader_that_is_slow_in_every_batch_is_not_told_to_keep_its_workers():
    assert list(savings(waiting(0.08, WorkerRestarts(10, 1.7)))) == ["loader_starvation"]
