from pytest import approx

from synthetic import GEMM, GpuTrace, first_finding, logged, savings


def layers(chain):
    def step(trace):
        for _ in range(10):
            trace.launch(1000, GEMM)
            for number in range(chain):
                trace.launch(1500 / chain, f"void at::native::vectorized_elementwise_kernel<4, Op{number}>")

    return GpuTrace().steps(step)


def test_a_chain_can_be_fused_and_a_single_activation_cannot():
    assert savings(layers(3)) == {"unfused_pointwise": approx(0.4, abs=0.01)}
    assert savings(layers(6)) == {"unfused_pointwise": approx(0.5, abs=0.01)}
    assert savings(layers(2)) == {}


def test_a_compiled_model_is_told_of_graph_breaks():
    assert "graph_breaks" in first_finding(logged(layers(6), compiled=True))["fix"]


def test_a_long_chain_is_not_assumed_to_become_one_kernel():
    assert savings(layers(50)) == {"unfused_pointwise": approx(0.6 * 0.9, abs=0.01)}
