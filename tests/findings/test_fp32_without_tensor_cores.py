import pytest
from pytest import approx

from sampled import MODEL, library, own
from synthetic import (
    GpuTrace,
    costs,
    first_finding,
    logged,
    sampled,
    with_kernel,
)


@pytest.mark.parametrize(
    "name",
    [
        "ampere_sgemm_128x64_nn",
        "Cijk_Alik_Bljk_S_B_Bias_HA_S_SAV_MT64x32x32_MI16x16x1",
        "fmha_cutlassF_f32_aligned_64x64_rf_sm80(AttentionKernel<float>)",
    ],
)
def test_fp32_products_can_save_two_thirds(name):
    assert costs(with_kernel(name).report()) == {"fp32_without_tensor_cores": approx(0.33, abs=0.01)}


@pytest.mark.parametrize(
    "name", ["cutlass_80_tensorop_s1688gemm_256x128<float>", "cutlass_80_simt_dgemm_128x64_8x3_nn"]
)
def test_other_formats_are_not_fp32(name):
    assert "fp32_without_tensor_cores" not in costs(with_kernel(name).report())


def test_a_gpu_without_tensor_cores_is_left_alone():
    trace = with_kernel("maxwell_sgemm_128x64_nn")
    trace.header["deviceProperties"] = [{"computeMajor": 6}]
    assert costs(trace.report()) == {}


def test_a_model_in_16_bits_is_not_told_to_use_autocast():
    assert "autocast" not in first_finding(with_kernel("ampere_sgemm_nn"))["fix"]


def test_an_armed_job_s_settings_show_it_on_a_busy_gpu():
    found = logged(walls=[6.0] * 100, model_device="cuda", dtype="float32", autocast="off", compute_major=9)
    finding = first_finding(sampled(found, lambda _: (95, "")))
    assert (finding["cause"], finding["lost_share"], "autocast" in finding["fix"]) == ("precision", None, True)


@pytest.mark.parametrize(("major", "value"), [(9, "bf16-mixed"), (7, "16-mixed")])
def test_under_lightning_the_fix_is_the_trainer_s_argument(major, value):
    stack = MODEL + library("lightning/pytorch/trainer/trainer.py", "Trainer.fit") + own("main:9")
    facts = {"model_device": "cuda", "dtype": "float32", "autocast": "off", "compute_major": major}
    found = logged(walls=[6.0] * 100, stacks={stack: 600}, **facts)
    assert f"precision='{value}'" in first_finding(sampled(found, lambda _: (95, "")))["fix"]


@pytest.mark.parametrize(("device", "times"), [("NVIDIA H100 80GB HBM3", 15), ("NVIDIA L40S", 4), ("another", 3)])
def test_the_most_that_it_saves_is_the_device_s_own_ratio(device, times):
    finding = first_finding(logged(with_kernel("ampere_sgemm_nn"), device=device))
    assert (finding["step_share"], finding["least_lost_share"]) == approx((0.5 * (1 - 1 / times), 0.21), abs=0.01)


def test_a_step_stays_as_long_as_it_takes_to_launch_its_kernels():
    trace = GpuTrace().steps(lambda trace: [trace.launch(20, "ampere_sgemm_nn") for _ in range(1000)])
    assert first_finding(logged(trace, device="NVIDIA H100"))["step_share"] == approx(0.75, abs=0.02)
