from functools import partial

import pytest
from pytest import approx

from profagent._probe.sampler import NATIVE
from profagent._probe.step_samples import DEVICE_IDLE
from profagent._spool import samples
from sampled import BACKWARD, own
from synthetic import GpuTrace, costs, first_finding, logged, with_host_work


def tiny_kernels(trace):
    for _ in range(100):
        trace.work(40)
        trace.launch(5)


def test_tiny_kernels_are_a_matter_of_launching():
    report = GpuTrace().steps(tiny_kernels).report()
    assert costs(report) == {"host_bound": approx(0.89, abs=0.02)} and "cannot launch" in report["headline"]


def test_a_long_stretch_is_a_matter_of_host_code():
    report = with_host_work("augment", 38_000).report()
    assert costs(report) == {"host_bound": approx(0.5, abs=0.02)} and "waits for augment" in report["headline"]


def test_recording_stacks_makes_the_cost_unknown():
    assert costs(GpuTrace(with_stack=1).steps(tiny_kernels).report()) == {"host_bound": None}


@pytest.mark.parametrize("parameters", [0, 100])
def test_a_loop_without_a_model_is_given_its_own_line_and_no_batch(parameters):
    run = logged(GpuTrace().steps(tiny_kernels), accelerator="cuda", parameters=parameters)
    stacks = {own("<module>:14", "energy:10"): 3.0, BACKWARD + own("<module>:15"): 6.0}
    sums = [(("steps", 1, NATIVE | DEVICE_IDLE, stack), seconds) for stack, seconds in stacks.items()]
    run.stack_samples[0] = partial(samples.as_record, sums)
    finding = first_finding(run)
    assert (finding["rule"], finding["where"]["line"]) == ("host_bound", 10) and ("batch" in finding["fix"]) == bool(
        parameters
    )
