from pytest import approx

from profagent._probe import sampler
from sampled import BACKWARD_PASS, FORWARD_PASS, SampledJob, library
from synthetic import GpuTrace, logged, savings


def test_the_setting_is_priced_by_the_tracebacks_that_it_stores():
    stacks = {library("torch/fx/traceback.py", "format_stack") + FORWARD_PASS: 6, BACKWARD_PASS: 4}
    assert savings(logged(stacks=stacks, anomaly_detection=True)) == {"anomaly_detection": approx(0.6)}
    assert savings(logged(stacks=stacks, anomaly_detection=False)) == {}


def test_python_between_the_forward_pass_s_operators_is_its_tracebacks():
    job = SampledJob().train(100, also=(0.03, FORWARD_PASS, sampler.PYTHON))
    job.facts.anomaly_detection = True
    assert savings(job.evidence()) == {"anomaly_detection": approx(0.5, abs=0.02)}


def test_a_bare_trace_shows_its_checks():
    def step(trace):
        for _ in range(20):
            with trace.inside("autograd::engine::evaluate_function: MmBackward0"):
                trace.work(600, "aten::mm")
                trace.work(400, "aten::isnan")

    assert savings(GpuTrace().steps(step)) == {"anomaly_detection": approx(0.4, abs=0.01)}
