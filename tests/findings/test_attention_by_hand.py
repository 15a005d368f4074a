from pytest import approx

from sampled import MODEL, library, own
from synthetic import GEMM, GpuTrace, first_finding, healthy, logged, savings


def model(*operators):
    def step(trace):
        for name in operators:
            with trace.inside(f"aten::{name}"):
                trace.launch(5000, GEMM if "mm" in name else "at::native::elementwise_kernel")
                trace.host += 1
        healthy(trace)

    return GpuTrace().steps(step)


def test_two_products_around_a_softmax():
    assert savings(model("bmm", "masked_fill", "_softmax", "bmm")) == {"attention_by_hand": approx(0.475, abs=0.01)}


def test_the_values_own_layer_may_come_after_the_softmax_and_is_not_counted():
    found = savings(model("bmm", "masked_fill", "_softmax", "addmm", "bmm"))
    assert found == {"attention_by_hand": approx(0.475 * 40 / 45, abs=0.01)}


def test_a_classifier_s_softmax_between_other_layers_is_no_attention():
    assert savings(model("bmm", "addmm", "_softmax", "addmm", "bmm")) == {}


def test_a_library_s_attention_is_named():
    stack = MODEL + library("scans/swin.py", "WindowAttention.forward") + own("main:3")
    finding = first_finding(logged(model("bmm", "masked_fill", "_softmax", "bmm"), stacks={stack: 1}))
    assert "scans.swin.WindowAttention.forward" in finding["fix"] and "transformers" not in finding["fix"]
