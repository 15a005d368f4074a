from pytest import approx

from profagent._probe.sampler import NATIVE, REMAPPING
from profagent._probe.schema import CpuUse
from sampled import FORWARD_PASS, SampledJob, library, own
from synthetic import GpuTrace, first_finding, logged, savings, with_host_work


def test_an_offloaded_optimizer_is_named_in_place_of_the_host():
    trace = with_host_work("Optimizer.step#DeepSpeedCPUAdam.step", 60_000)
    assert savings(trace) == {"slow_optimizer": approx(0.68, abs=0.01)}
    assert "offload" in first_finding(trace)["fix"] and "loader" not in first_finding(trace)["fix"]


def test_a_dense_embedding_on_a_cpu_is_told_of_sparse_gradients():
    def step(trace):
        trace.work(2000, "aten::embedding_dense_backward")
        with trace.inside("Optimizer.step#Adam.step", "user_annotation"):
            trace.work(8000, "aten::sqrt")

    finding = first_finding(GpuTrace().steps(step))
    assert (finding["title"], "sparse=True" in finding["fix"]) == ("The optimizer Adam takes 80% of a step", True)
    assert finding["step_share"] == approx(0.8, abs=0.01)


def test_an_armed_job_s_samples_show_it():
    stacks = {library("torch/optim/adam.py", "step") + own("train:30"): 7, FORWARD_PASS: 3}
    assert first_finding(logged(stacks=stacks, optimizer="Adam"))["where"]["line"] == 30


def test_passes_that_run_inside_its_closure_are_not_its_own_work():
    def step(trace):
        with trace.inside("Optimizer.step#Adam.step", "user_annotation"):
            trace.work(4000, "aten::mm")
            trace.work(5000, "autograd::engine::evaluate_function: MmBackward0")
            trace.work(1000, "aten::sqrt")

    under_lightning = library("lightning/closure.py", "Closure.closure") + library("torch/optim/adam.py", "step")
    assert savings(GpuTrace().steps(step)) == {"unfused_optimizer": approx(0.06, abs=0.01)}
    assert "slow_optimizer" not in savings(logged(stacks={own("training_step:9") + under_lightning: 10}))


def test_the_page_faults_of_its_temporaries_are_its_cost_too():
    stepping = library("torch/optim/adam.py", "step") + own("train:30")
    job = SampledJob().train(200, 0.02, also=(0.02, stepping, NATIVE | REMAPPING)).evidence()
    job.logs[0].facts.optimizer = "Adam"
    job.logs[0].log.cpu = CpuUse(200, wall=8.0, running=8.0, system=2.4)
    assert savings(job)["unfused_optimizer"] == approx(0.3 + 0.35 * 2 / 3, abs=0.02)


def test_operators_that_run_outside_of_any_module_are_not_the_optimizer_s():
    trace = GpuTrace().steps(lambda trace: trace.work(10_000, "aten::mm"))
    stacks = {library("torch/optim/sgd.py", "step") + own("train:30"): 0.3, own("train:20"): 9.7}
    assert "slow_optimizer" not in savings(logged(trace, stacks=stacks, optimizer="SGD"))
