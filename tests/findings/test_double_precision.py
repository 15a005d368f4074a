import pytest
from pytest import approx

from sampled import FORWARD_PASS
from synthetic import (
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
