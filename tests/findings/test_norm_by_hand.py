import pytest

from sampled import MODEL, library, own
from synthetic import GpuTrace, first_finding, healthy, logged, savings

LAYER_NORM, RMS_NORM = "mean sub pow mean add sqrt div mul add", "to pow mean add rsqrt mul to mul"


def on_a_gpu(operators):
    def step(trace):
        for name in operators.split():
            with trace.inside(f"aten::{name}"):
                trace.launch(20_000 // len(operators.split()), "some_kernel")
                trace.host += 1
        healthy(trace)

    return GpuTrace().steps(step)


@pytest.mark.parametrize("operators", [LAYER_NORM, RMS_NORM, "mean std sub add div"])
def test_a_mean_a_root_and_a_division(operators):
    assert 0.35 < savings(on_a_gpu(operators))["norm_by_hand"] < 0.45


@pytest.mark.parametrize("operators", ["sub pow mean sqrt", "mean relu sqrt div"])
def test_an_error_and_unrelated_calls_are_no_normalisation(operators):
    assert "norm_by_hand" not in savings(on_a_gpu(operators))


@pytest.mark.parametrize(("operators", "is_found"), [(LAYER_NORM, True), (RMS_NORM, False)])
def test_on_cpus_rms_norm_would_be_no_faster(operators, is_found):
    trace = GpuTrace().steps(lambda trace: [trace.work(1000, f"aten::{name}") for name in operators.split()])
    assert ("norm_by_hand" in savings(trace)) == is_found


def test_a_library_s_layer_is_named():
    stack = library("voices/norms.py", "GlobLN.forward") + MODEL + own("main:3")
    assert first_finding(logged(on_a_gpu(LAYER_NORM), stacks={stack: 1}))["fix"].endswith(
        "voices.norms.GlobLN.forward."
    )
