import pytest
from pytest import approx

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
        "sm80_xmma_fprop_implicit_gemm_tf32f32_tf32f32_f32_nhwckrsc_nchw",
        "cutlass_80_tensorop_s1688gemm_256x128_32x3_nt_align4",
    ],
)
def test_tf32_can_save_half(name):
    assert savings(with_kernel(name)) == {"tf32_kernels": approx(0.25, abs=0.01)}


def test_only_a_model_without_16_bits_is_told_to_use_autocast():
    only_tf32 = GpuTrace().steps(lambda t: t.launch(9000, "sm90_xmma_gemm_f32f32_tf32f32_f32_tn_n"))
    assert "autocast" in first_finding(only_tf32)["fix"]
    assert "autocast" not in first_finding(logged(only_tf32, autocast="bfloat16"))["fix"]


def test_fp16_in_the_same_family_of_kernels_is_not_tf32():
    assert savings(with_kernel("cutlass_75_tensorop_f16_s1688gemm_f16_256x128_32x2_tn_align8")) == {}
