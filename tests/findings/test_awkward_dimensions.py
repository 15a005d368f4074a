import pytest
from pytest import approx

from synthetic import (
    GpuTrace,
    first_finding,
    healthy,
    savings,
    with_kernel,
)


def test_the_odd_size_is_named_where_shapes_are_known():
    def step(trace):
        healthy(trace)
        with trace.inside(
            "aten::mm", **{"Input Dims": [[4096, 768], [768, 50257]], "Input type": ["c10::BFloat16"] * 2}
        ):
            trace.launch(20_000, "cutlass::Kernel2<cutlass_75_tensorop_bf16_s1688gemm_bf16_256x128_tn_align1>")

    finding = first_finding(GpuTrace().steps(step))
    assert (finding["step_share"], finding["fix"]) == (approx(7 / 16, abs=0.01), "Pad the size 50257 to 50304.")


@pytest.mark.parametrize(
    "name",
    ["cutlass_80_tensorop_bf16_s16816gemm_bf16_256x128_tn_align8", "cutlass_80_simt_sgemm_128x128_8x4_nn_align1"],
)
def test_other_kernels_are_not_unaligned(name):
    assert "awkward_dimensions" not in savings(with_kernel(name))
