"""A step waits for the rank whose batch comes last."""

import threading
from functools import partial

import pytest
from pytest import approx

from profagent._measure.stragglers import transfer_share
from profagent._probe.schema import Loader
from profagent._probe.step_samples import StepSamples
from profagent._probe.steplog import EndedStep, StepLog
from profagent._records.summary import Split, Step
from profagent._spool import samples
from sampled import BACKWARD_PASS, FORWARD_PASS, library, own
from synthetic import GpuTrace, first_finding, logged, report_on

WORK, STEPS = 0.03, 400
MAKING = own("__getitem__:8") + library("torch/utils/data/_utils/fetch.py", "fetch")


def waiting(waits, ranks, making=0.005, busy=lambda rank: 1.0, size=0, epochs=1):
    """`waits(rank, step)` is for the rank's own batch. `busy(rank)` is its workers' share of their time."""
    lost = [max(waits(rank, step) for rank in range(ranks)) for step in range(STEPS)]

    def log(rank):
        log = StepLog(StepSamples("", threading.RLock(), int))
        log.tail += [EndedStep(WORK + lost[step], waits(rank, step)) for step in range(STEPS)]
        waited = sum(waits(rank, step) for step in range(STEPS))
        log.loaders = [Loader([*own("main:7")], 2, False, True, epochs, STEPS, waited, 0.0001, making, size=size)]
        log.loaders[0].finished = epochs
        return vars(log.settled())

    walls = [WORK + each for each in lost]
    found = logged(ranks=ranks, walls=walls, log=log, backend="gloo", cpus=[0, 1], threads=1, loader_workers=2)
    for rank in range(ranks):
        for_others = sum(lost[step] - waits(rank, step) for step in range(STEPS))
        sums = [(("steps", 1, 1, FORWARD_PASS), WORK * STEPS), (("workers", 0, 0, MAKING), 2 * sum(walls) * busy(rank))]
        sums.append((("pauses", 0, 1, BACKWARD_PASS), for_others))
        found.stack_samples[rank] = partial(samples.as_record, sums)
    return found


def now_and_then(rank, step):
    return 0.4 * (step % 100 == 10 + 20 * rank)


@pytest.mark.parametrize("ranks", [1, 4])
def test_rare_slow_batches_call_for_a_deeper_queue_and_cost_every_rank(ranks):
    (finding,) = report_on(waiting(now_and_then, ranks))["findings"]
    lost = 4 * 0.4 * ranks
    assert (finding["rule"], finding["where"]["line"]) == ("loader_starvation", 7)
    assert finding["lost_share"] == approx(lost / (lost + WORK * STEPS), abs=0.01)
    assert finding["fix"].startswith("Set prefetch_factor=16 in the DataLoader.")


def test_large_batches_are_not_queued_deeper_than_memory_allows():
    assert "prefetch_factor=5 " in first_finding(waiting(now_and_then, 4, size=100e6))["fix"]
    assert "prefetch_factor" not in first_finding(waiting(now_and_then, 4, size=400e6))["fix"]


def test_a_wait_in_every_other_step_is_a_lack_of_workers():
    assert "num_workers=" in first_finding(waiting(lambda rank, step: 0.14 * (step % 2), 1, making=0.2))["fix"]


def test_workers_that_cannot_keep_up_with_a_cold_first_epoch_need_no_deeper_queue():
    cold = waiting(lambda rank, step: 0.3 * (step < 50 and step % 2), 1, making=0.1, epochs=8)
    finding = first_finding(cold)
    assert "num_workers=" in finding["fix"] and "prefetch_factor" not in finding["fix"]
    assert "In the first epoch a step waits 1" in finding["message"]


def test_short_epochs_that_each_wait_for_a_first_batch_are_joined():
    finding = first_finding(waiting(lambda rank, step: 0.06 * (step % 4 == 0), 1, making=0.06, epochs=STEPS // 4))
    assert "ConcatDataset" in finding["fix"] and "only 4 steps" in finding["message"]


@pytest.mark.parametrize(("others_busy", "rule"), [(0.9, "loader_starvation"), (0.3, "straggler")])
def test_the_slowest_of_loaders_that_are_all_slow_is_no_straggler(others_busy, rule):
    run = waiting(lambda rank, step: 0.07 * (rank == 0), 2, 0.2, lambda rank: others_busy if rank else 1.0)
    (finding,) = report_on(run)["findings"]
    assert finding["rule"] == rule and "num_workers=" in finding["fix"]
    assert finding["step_share"] == approx(0.7, abs=0.05)


def test_a_short_step_weighs_less_in_the_share_of_transfer():
    found = logged(GpuTrace().steps(lambda t: t.work(100_000, "aten::mm")), ranks=2)
    splits = [Split(communication=3, compute=1), Split(communication=3, compute=193)] * 2
    for summary in found.ranks:
        summary.split = Split(communication=3, compute=97)
        summary.steps = [Step(number, each.total, each) for number, each in enumerate(splits)]
    assert transfer_share(found.ranks) == approx(0.03)
