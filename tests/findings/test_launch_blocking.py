from pytest import approx

from synthetic import GEMM, GpuTrace, logged, savings


def launching(blocks):
    return GpuTrace().steps(lambda t: [(t.work(400), t.launch(600, GEMM, blocks=blocks)) for _ in range(20)])


def test_launches_that_end_with_their_kernels():
    assert savings(launching(True)) == {"launch_blocking": approx(0.4, abs=0.02)}


def test_the_variable_counts_unless_a_trace_shows_that_it_came_too_late():
    settings = {"variables": {"CUDA_LAUNCH_BLOCKING": "1"}, "accelerator": "cuda"}
    assert savings(logged(**settings)) == {"launch_blocking": None}
    assert savings(logged(launching(False), **settings)) == {}
