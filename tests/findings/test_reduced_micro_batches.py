from pytest import approx

from sampled import BACKWARD_PASS, FORWARD_PASS
from synthetic import GEMM, GpuTrace, first_finding, logged, savings


def accumulating(reduced):
    def step(trace):
        for number in range(4):
            trace.work(100, "DistributedDataParallel.forward", "user_annotation")
            trace.launch(5000, GEMM)
            with trace.inside("autograd::engine::evaluate_function: torch::autograd::AccumulateGrad"):
                for _ in range(2 * (number >= 4 - reduced)):
                    with trace.inside("c10d::allreduce_"):
                        trace.launch(4000, "ncclDevKernel_AllReduce")
        trace.work(100, "Optimizer.step#SGD.step", "user_annotation")

    return GpuTrace().steps(step)


def test_three_of_four_reductions_can_go():
    assert savings(accumulating(4)) == {"reduced_micro_batches": approx(32 / 52 * 0.75, abs=0.01)}


def test_the_line_is_that_of_the_backward_pass():
    finding = first_finding(logged(accumulating(4), stacks={FORWARD_PASS: 3, BACKWARD_PASS: 2}))
    assert (finding["rule"], finding["where"]["line"]) == ("reduced_micro_batches", 21)


def test_one_reduction_in_several_buckets_is_right():
    assert list(savings(accumulating(1))) == ["exposed_communication"]
