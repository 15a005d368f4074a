import pytest
from pytest import approx

from profagent._analysis import no_stall, verdict
from profagent._probe.sampler import IDLE, NATIVE
from profagent._records.outcome import Ending
from sampled import MODEL, SampledJob, library, own
from synthetic import (
    costs,
    logged,
    report_on,
    run_evidence,
)


@pytest.mark.parametrize(
    ("seconds", "steps", "expected"), [(60, 200, {"start_up": approx(0.75, abs=0.01)}), (25, 200, {}), (40, 9000, {})]
)
def test_start_up_must_be_long_and_a_large_share(tmp_path, seconds, steps, expected):
    assert costs(report_on(run_evidence(tmp_path, start_up=seconds, walls=[0.1] * steps))) == expected


@pytest.mark.parametrize(("span", "rule"), [((-40, 10), "before_python"), ((0, 50), "after_python")])
def test_the_time_around_the_job_s_python_counts(span, rule):
    run = logged()
    run.span = span
    assert costs(report_on(run)) == {rule: approx(0.8, abs=0.01)}


@pytest.mark.parametrize(("is_under_slurm", "command"), [(True, "sbatch --comment"), (False, "profagent run")])
def test_a_job_of_two_steps_is_told_how_to_record_one_where_it_ran(tmp_path, is_under_slurm, command):
    found = run_evidence(tmp_path)
    found.windows, found.is_under_slurm, found.logs[0].steps = {}, is_under_slurm, 2
    (note,) = no_stall.next_step(verdict.judge(found).job)
    assert f"again with: {command}" in note and "torch,skip=1" in note


@pytest.mark.parametrize(
    ("path", "advice"), [("fitting/gaussian.py", "whole arrays"), ("nets/resnet.py", "evaluation")]
)
def test_after_the_last_step_only_the_model_s_own_modules_are_an_evaluation(path, advice):
    fit, job = MODEL[1:] + library("fitting/engine.py", "fit") + own("<module>:9"), SampledJob()
    job.train(50, 0.003, also=(0.1, library("nets/resnet.py", "forward") + fit)).spend(
        9, library(path, "forward") + fit
    )
    (finding,) = (each for each in job.report()["findings"] if each["rule"] == "after_last_step")
    assert advice in finding["fix"] and "100% of that is spent in" in finding["message"]


@pytest.mark.parametrize(
    ("how", "steps", "is_found"), [("finished", 100, True), ("finished", 400, False), ("cancelled", 100, False)]
)
def test_a_preparation_counts_where_it_outlasts_the_steps_of_a_whole_job(how, steps, is_found):
    found = SampledJob().spend(9, library("pairs/lagged.py", "find") + own("<module>:19")).train(steps).evidence()
    found.ending = Ending(how=how)
    messages = [each["message"] for each in report_on(found)["findings"] if each["rule"] == "start_up"]
    assert any("in find, at pairs/lagged.py:1" in each for each in messages) == is_found


@pytest.mark.parametrize(
    ("path", "function", "state"),
    [("nets/gpt.py", "forward", NATIVE), ("scipy/linalg.py", "sqrtm", NATIVE), ("serve/loop.py", "poll", IDLE)],
)
def test_after_a_model_s_last_call_work_counts_and_a_server_s_wait_does_not(path, function, state):
    job = SampledJob(trains=False).train(5).spend(13, library(path, function) + own("<module>:7"), state)
    assert ("after_last_step" in [rule for rule, _, _ in job.findings()]) == (state == NATIVE)


def test_a_line_that_imports_out_of_sight_says_so():
    importing = (("<frozen importlib._bootstrap>", 1, "_find_and_load"), *library("torch/optim/adam.py", "__init__"))
    lines = SampledJob().spend(3.0, importing + own("<module>:9")).train(100).report()["lines"]
    assert [each["line"] for each in lines if each.get("imports")] == [9]
