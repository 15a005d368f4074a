"""What one rank does alone costs all of them."""

from dataclasses import replace

import msgspec
import pytest
from pytest import approx

from profagent._probe import sampler
from profagent._probe.schema import Garbage
from sampled import BACKWARD_PASS, SampledJob, own
from synthetic import report_on

SUMMARY = own("<module>:50", "train:30", "write_summary:7")


def report_on_ranks(jobs):
    first, *_ = ranks = [job.evidence() for job in jobs]
    for job in jobs:
        job.facts.backend = "gloo"
    logs = [msgspec.structs.replace(each.logs[0], rank=rank) for rank, each in enumerate(ranks)]
    return report_on(replace(first, logs=logs, stack_samples=dict(enumerate(each.stack_samples[0] for each in ranks))))


@pytest.mark.parametrize(("in_turn", "seconds"), [(True, 30), (False, 10)])
def test_pauses_at_one_line_add_up_only_where_the_ranks_have_them_in_different_steps(in_turn, seconds):
    jobs = [SampledJob() for _ in range(3)]
    for turn in range(15):
        for rank, job in enumerate(jobs):
            is_own = turn % 3 == rank * in_turn
            job.train(20).spend(2.0, *((SUMMARY, sampler.PYTHON) if is_own else (BACKWARD_PASS, sampler.IDLE)))
    report = report_on_ranks([job.train(20) for job in jobs])
    (named,) = (each for each in report["findings"] if each["where"] and each["where"]["line"] == 7)
    assert named["lost_share"] * report["time"]["seconds"] == approx(seconds, rel=0.02)


def test_a_rank_that_alone_spends_a_seventh_of_each_step_elsewhere_costs_a_seventh():
    doing = [(0.005, SUMMARY, sampler.PYTHON), *[(0.005, BACKWARD_PASS, sampler.IDLE)] * 7]
    first = report_on_ranks([SampledJob().train(300, also=each) for each in doing])["findings"][0]
    assert (first["rule"], first["ranks"], first["where"]["line"]) == ("straggler", [0], 7)
    assert first["step_share"] == approx(1 / 7, abs=0.01)


@pytest.mark.parametrize("line", [SUMMARY, own("<module>:55")], ids=["in a function", "at the top level"])
@pytest.mark.parametrize("collects", [False, True])
def test_pauses_in_turn_add_up_wherever_their_line_is_and_whatever_it_does(line, collects):
    jobs = [SampledJob() for _ in range(3)]
    for turn in range(15):
        for rank, job in enumerate(jobs):
            job.train(20).spend(2.0, *((line, sampler.PYTHON) if turn % 3 == rank else (BACKWARD_PASS, sampler.IDLE)))
            job.log.garbage = Garbage(320, 10.0, 5, 10.0, list(line)) if collects else Garbage()
    report = report_on_ranks([job.train(20) for job in jobs])
    first = report["findings"][0]
    assert (first["rule"], first["where"]["line"]) == ("garbage_collection" if collects else "pauses", line[0][1])
    assert first["lost_share"] * report["time"]["seconds"] == approx(30, rel=0.02)
