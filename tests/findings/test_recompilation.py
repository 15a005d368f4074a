from pytest import approx

from sampled import FORWARD_PASS, SampledJob, library
from synthetic import (
    costs,
    with_host_work,
)


def test_compiling_in_each_step_is_not_also_called_host_bound():
    assert costs(with_host_work("_compile.compile_inner (dynamo_timed)", 90_000).report()) == {"recompilation": None}


def test_compiling_in_the_step_log_has_a_cost_and_a_line():
    job = SampledJob()
    for _ in range(10):
        job.train(19, seconds=0.1).spend(2, library("torch/_dynamo/convert_frame.py", "_compile") + FORWARD_PASS).train(
            1, seconds=0.1
        )
    assert job.findings() == [("recompilation", "compile", "train:20")]
    assert costs(job.report()) == {"recompilation": approx(0.5, abs=0.01)}
