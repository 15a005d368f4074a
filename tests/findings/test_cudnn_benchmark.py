import pytest
from pytest import approx

from profagent._probe.schema import Items
from synthetic import (
    GEMM,
    GpuTrace,
    healthy,
    logged,
    savings,
)


def test_convolutions_that_time_their_algorithms_are_not_blocking_reads():
    def step(trace):
        with trace.inside("aten::cudnn_convolution"):
            for _ in range(10):
                trace.launch(1000, GEMM)
                trace.work(1500, "cudaEventSynchronize", "cuda_runtime")
                trace.work(1500, "cudaFree", "cuda_runtime")
        healthy(trace)
        trace.synchronize()

    assert savings(GpuTrace().steps(step)) == {"cudnn_benchmark": approx(0.6, abs=0.02)}


@pytest.mark.parametrize(("growth", "expected"), [(8, {"cudnn_benchmark": None}), (0, {})])
def test_an_armed_job_s_inputs_show_changing_shapes(growth, expected):
    items = [Items(step, 32, 0, 0, 1000 + growth * step) for step in range(20)]
    assert savings(logged(log={"items": items}, cudnn_benchmark=True, model_device="cuda")) == expected
