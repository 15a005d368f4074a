import random

import pytest
from pytest import approx

from profagent._measure import slowdown
from sampled import SampledJob, own
from synthetic import (
    report_on,
    run_evidence,
    step_log,
)


def test_a_lasting_slowdown_costs_the_time_above_the_norm(tmp_path):
    (finding,) = report_on(run_evidence(tmp_path, start_up=0, walls=[0.1] * 100 + [0.4] * 100))["findings"]
    assert (finding["rule"], finding["lost_share"]) == ("slowdown", approx(30 / 50, abs=0.02))
    assert "from 100 ms to 400 ms" in finding["message"]


def test_a_new_pace_is_a_slowdown_and_not_a_pause():
    log = step_log([0.2] * 299 + [0.9] * 100 + [0.2] * 100)
    (found,) = slowdown.find(log)
    assert (found.step, found.ongoing, log.pauses) == (300, False, [])
    assert found.lost == pytest.approx(70, rel=0.03)


@pytest.mark.parametrize("seed", range(10))
def test_noise_and_bursts_are_no_slowdown(seed):
    noise = random.Random(seed)
    walls = [0.05 * noise.lognormvariate(0, 0.5) * (4 if step % 200 < 10 else 1) for step in range(1500)]
    assert slowdown.find(step_log(walls)) == []


def test_the_line_that_grew_is_named():
    job = SampledJob().train(300).train(300, also=(0.05, own("<module>:50", "train:19", "fetch:2")))
    assert job.findings() == [("slowdown", "unknown", "fetch:2")]


def test_a_sweep_s_second_trial_is_no_slowdown_but_can_have_one():
    job = SampledJob().train(200)
    job.log.begin_trial(201)
    assert job.train(200, seconds=0.12).findings() == []
    assert [rule for rule, _, _ in job.train(100, seconds=0.21).findings()] == ["slowdown"]


def test_trials_that_all_go_from_coarse_to_fine_do_not_slow_down():
    job = SampledJob()
    for coarse, fine in [(60, 15)] * 4 + [(150, 100)]:
        job.log.begin_trial(job.steps + 1)
        job.train(coarse, seconds=0.01).train(fine, seconds=0.06)
    assert "slowdown" not in [rule for rule, _, _ in job.findings()]


def test_a_line_that_always_took_most_of_a_step_can_be_the_one_that_grew():
    job = SampledJob().train(300, 0.003, also=(0.05, own("join:9"))).train(300, 0.02, also=(0.2, own("join:9")))
    assert ("slowdown", "unknown", "join:9") in job.findings()
