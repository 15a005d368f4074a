from functools import partial

import pytest
from pytest import approx

from profagent._probe.schema import Loader, WorkerRestarts
from profagent._spool import samples
from sampled import SampledJob, own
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


def test_workers_that_start_anew_lose_the_cache_that_they_filled():
    found, filling = waiting(0.08, WorkerRestarts(9, 1.7)), own("__getitem__:14")
    found.stack_samples[0] = partial(samples.as_record, [((samples.WORKERS, 1, 1, filling), 8.0)])
    found.profile.mentions = [("cache", own("__getitem__:15")[0])]
    assert savings(found)["worker_restarts"] == approx(0.72, abs=0.01)
    assert "lose the cache that they filled, at train.py:15" in first_finding(found)["message"]


@pytest.mark.parametrize(("steps_before", "rule"), [(0, "worker_restarts"), (1, "worker_restarts"), (9, "pauses")])
def test_slow_steps_just_after_the_workers_start_are_their_cost(steps_before, rule):
    job = SampledJob().train(30)
    for _ in range(6):
        job.log.workers_restarted(job.steps + 1)
        job.train(steps_before).train(1, seconds=0.6).train(20)
    job.log.restarts = WorkerRestarts(6, 0.06)
    assert [each[0] for each in job.findings()] == [rule]


@pytest.mark.parametrize(("finished", "words"), [(0, "Call iter() once"), (100, "persistent_workers=True")])
def test_steps_that_drop_their_iterator_are_told_to_keep_it(finished, words):
    found = waiting(0.05, WorkerRestarts(99, 4.9))
    found.logs[0].log.loaders = [Loader([], 2, False, False, 100, 100, 5.0, objects=1, finished=finished)]
    assert words in first_finding(found)["fix"]
