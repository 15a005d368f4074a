import pytest
from pytest import approx

from sampled import FORWARD_PASS, library
from synthetic import (
    GpuTrace,
    first_finding,
    logged,
    savings,
    with_kernel,
)


@pytest.mark.parametrize(
    "name",
    [
        "cutlass_80_tensorop_d884gemm_64x64_16x4_nn_align1",
        "void at::native::vectorized_elementwise_kernel<4, at::native::CUDAFunctor_add<double>, std::array<char*, 3ul> >",
    ],
)
def test_kernels_on_doubles(name):
    assert savings(with_kernel(name)) == {"double_precision": approx(0.25, abs=0.01)}


@pytest.mark.parametrize(("dtype", "expected"), [("float64", {"double_precision": approx(0.5)}), ("float32", {})])
def test_without_a_device_the_parameters_tell(dtype, expected):
    assert savings(logged(stacks={FORWARD_PASS: 10}, dtype=dtype)) == expected


def test_float32_does_not_speed_up_operators_that_end_as_soon_as_they_start():
    def rules(calls):
        trace = GpuTrace().steps(lambda trace: [trace.work(4000 / calls, "aten::mul") for _ in range(calls)])
        return savings(logged(trace, stacks={FORWARD_PASS: 10}, dtype="float64"))

    assert "double_precision" in rules(4) and "double_precision" not in rules(400)


@pytest.mark.parametrize(
    ("operator", "is_advised"),
    [("aten::_linalg_slogdet", False), ("aten::linalg_cholesky_ex", False), ("aten::linalg_vector_norm", True)],
)
def test_work_that_factorises_matrices_keeps_its_digits(operator, is_advised):
    trace = GpuTrace().steps(lambda trace: [trace.work(4000, "aten::mul"), trace.work(100, operator)])
    assert ("double_precision" in savings(logged(trace, stacks={FORWARD_PASS: 10}, dtype="float64"))) == is_advised


def test_an_installed_program_is_changed_by_its_options():
    command = FORWARD_PASS[:2] + library("potentials/cli.py", "main") + (("/env/bin/fit", 8, "<module>"),)
    assert "--help" in first_finding(logged(stacks={command: 10}, dtype="float64"))["fix"]


@pytest.mark.parametrize(
    ("device", "saving", "needs_tf32"), [("NVIDIA L40S", 0.49, False), ("NVIDIA H100", 0.43, True)]
)
def test_gpus_differ_in_what_doubles_cost(device, saving, needs_tf32):
    finding = first_finding(logged(with_kernel("sm90_xmma_gemm_f64f64_f64f64_f64_nn"), device=device))
    assert (finding["step_share"], "matmul_precision" in finding["fix"]) == (approx(saving, abs=0.01), needs_tf32)


def test_convolutions_on_doubles_take_a_fallback_that_float32_leaves():
    trace = GpuTrace().steps(lambda trace: trace.work(40_000, "aten::_slow_conv2d_forward"))
    assert savings(logged(trace, stacks={FORWARD_PASS: 10}, dtype="float64"))["double_precision"] == approx(0.87, 0.02)
