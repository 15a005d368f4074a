import pytest
from pytest import approx

from synthetic import (
    costs,
    with_kernel,
)


@pytest.mark.parametrize("name", ["ampere_sgemm_128x64_nn", "Cijk_Alik_Bljk_S_B_Bias_HA_S_SAV_MT64x32x32_MI16x16x1"])
def test_fp32_products_can_save_two_thirds(name):
    assert costs(with_kernel(name).report()) == {"fp32_without_tensor_cores": approx(0.33, abs=0.01)}


@pytest.mark.parametrize(
    "name", ["cutlass_80_tensorop_s1688gemm_256x128<float>", "cutlass_80_simt_dgemm_128x64_8x3_nn"]
)
def test_other_formats_are_not_fp32(name):
    assert costs(with_kernel(name).report()) == {}


def test_a_gpu_without_tensor_cores_is_left_alone():
    trace = with_kernel("maxwell_sgemm_128x64_nn")
    trace.header["deviceProperties"] = [{"computeMajor": 6}]
    assert costs(trace.report()) == {}
