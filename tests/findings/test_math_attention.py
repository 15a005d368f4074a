from pytest import approx

from synthetic import GpuTrace, first_finding, healthy, savings


def step(trace):
    number = len(trace.events)
    with trace.inside("aten::_scaled_dot_product_attention_math"):
        trace.work(1, "aten::transpose")
        with trace.inside("aten::bmm", **{"Sequence number": number}):
            trace.launch(10_000, "ampere_sgemm_128x128_nn")
            trace.host += 1
    healthy(trace)
    with trace.inside("BmmBackward0", **{"Sequence number": number}):
        trace.launch(10_000, "ampere_sgemm_128x128_nt")
        trace.host += 1


def test_its_backward_pass_counts_too_and_its_fp32_kernels_are_not_charged_again():
    trace = GpuTrace().steps(step)
    assert savings(trace) == {"math_attention": approx(0.5 * 0.95, abs=0.01)}
    assert "autocast" not in first_finding(trace)["fix"]


def test_on_cpus_dropout_is_named_as_the_cause():
    def attend(trace):
        with trace.inside("aten::_scaled_dot_product_attention_math"):
            trace.work(5000, "aten::bmm")
            trace.work(5000, "aten::bernoulli_")
        trace.work(5000, "aten::mm")

    assert "Set the attention's own dropout to 0" in first_finding(GpuTrace().steps(attend))["fix"]
