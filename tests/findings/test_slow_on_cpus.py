import pytest

from profagent._probe.schema import Items
from profagent._records.summary import OperatorWork, Work
from sampled import FORWARD_PASS, library
from synthetic import GpuTrace, first_finding, logged, savings


def multiplying(rows, also="aten::resolve_conj", **facts):
    def step(trace):
        with trace.inside("aten::mm", **{"Input Dims": [[rows, 4096], [4096, 4096]], "Input type": ["float"] * 2}):
            trace.host += 9000
        trace.work(1000, also)

    facts = {"cpu_has_bf16": True, "autocast": "off"} | facts
    return savings(logged(GpuTrace().steps(step), stacks={FORWARD_PASS: 1}, **facts))


def test_large_products_are_faster_in_bf16():
    assert multiplying(256) == {"fp32_on_cpus": pytest.approx(0.675, abs=0.02)}


def test_bf16_is_not_advised_where_it_would_be_slower_or_wrong():
    assert multiplying(256, cpu_has_bf16=False) == multiplying(1) == multiplying(256, "aten::linalg_cholesky_ex") == {}


def without_shapes(rows, stack=FORWARD_PASS):
    trace = GpuTrace().steps(lambda trace: trace.work(9000, "aten::addmm"))
    log = {"items": [Items(1, rows, 0, 0, rows * 4096)]}
    return logged(trace, log=log, stacks={stack: 1}, cpu_has_bf16=True, autocast="off", dtype="float32")


def test_without_shapes_a_long_product_is_large_only_if_the_input_has_many_rows():
    assert "fp32_on_cpus" in savings(without_shapes(256)) and "fp32_on_cpus" not in savings(without_shapes(1))


def test_under_lightning_the_fix_is_the_trainer_s_argument():
    stack = FORWARD_PASS[:2] + library("lightning/pytorch/trainer/trainer.py", "Trainer.fit") + FORWARD_PASS[2:]
    assert "precision='bf16-mixed'" in first_finding(without_shapes(256, stack))["fix"]


@pytest.mark.parametrize(
    ("layers", "also", "rules"),
    [(20, "aten::relu", ["channels_first"]), (4, "aten::relu", []), (20, "aten::instance_norm", [])],
)
def test_a_deep_network_with_batch_norms_trains_faster_in_channels_last(layers, also, rules):
    def step(trace):
        for _ in range(layers):
            trace.work(3000, "aten::convolution_backward")
            trace.work(1000, "aten::native_batch_norm_backward")
            trace.work(100, also)

    assert list(savings(logged(GpuTrace().steps(step), stacks={FORWARD_PASS: 1}, channels_last=False))) == rules


@pytest.mark.parametrize(("side", "rules"), [(56, ["channels_first"]), (2, [])])
def test_small_feature_maps_gain_nothing_from_channels_last(side, rules):
    maps, weights = 4.0 * 2 * 32 * 256 * side**2, 4.0 * 9 * 256**2

    def step(trace):
        for _ in range(20):
            trace.work(3000, "aten::convolution_backward")
            trace.work(1000, "aten::native_batch_norm_backward")

    run = logged(GpuTrace().steps(step), stacks={FORWARD_PASS: 1}, channels_last=False)
    moved = {"aten::convolution": maps + weights, "aten::native_batch_norm": maps}
    run.work = {0: Work(0, "fp32", [OperatorWork(name, 0, size, "fp32") for name, size in moved.items()])}
    assert list(savings(run)) == rules
