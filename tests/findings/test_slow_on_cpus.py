import re

import pytest
import torch

from profagent._probe.schema import Items
from sampled import FORWARD_PASS, library
from synthetic import GpuTrace, first_finding, logged, report_on, savings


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


def test_a_model_that_is_only_run_gains_also_in_thin_products():
    assert multiplying(1, dtype="float32", trains=False)["fp32_on_cpus"] > 0.5
    assert multiplying(1, dtype="float32", trains=True) == {}


def test_a_mask_costs_the_search_for_its_positions():
    trace = GpuTrace().steps(lambda trace: (trace.work(3000, "aten::nonzero"), trace.work(7000, "aten::mm")))
    assert savings(logged(trace, stacks={FORWARD_PASS: 1})) == {"mask_searches": pytest.approx(0.3, abs=0.02)}


def test_one_thin_product_does_not_hide_the_large_ones_of_the_same_operator():
    def step(trace):
        for rows, columns, microseconds in ((256, 4096, 6000), (2, 16384, 3000)):
            shapes = {"Input Dims": [[rows, 1024], [1024, columns]], "Input type": ["float"] * 2}
            with trace.inside("aten::mm", **shapes):
                trace.host += microseconds

    run = logged(GpuTrace().steps(step), stacks={FORWARD_PASS: 1}, cpu_has_bf16=True, autocast="off")
    assert savings(run)["fp32_on_cpus"] == pytest.approx(0.5, abs=0.05)


def without_shapes(rows, stack=FORWARD_PASS):
    trace = GpuTrace().steps(lambda trace: trace.work(9000, "aten::addmm"))
    log = {"items": [Items(1, rows, 0, 0, rows * 4096)]}
    return logged(trace, log=log, stacks={stack: 1}, cpu_has_bf16=True, autocast="off", dtype="float32")


def test_without_shapes_a_long_product_is_large_only_if_the_input_has_many_rows():
    assert "fp32_on_cpus" in savings(without_shapes(256)) and "fp32_on_cpus" not in savings(without_shapes(1))


def test_under_lightning_the_fix_is_the_trainer_s_argument():
    stack = FORWARD_PASS[:2] + library("lightning/pytorch/trainer/trainer.py", "Trainer.fit") + FORWARD_PASS[2:]
    assert "precision='bf16-mixed'" in first_finding(without_shapes(256, stack))["fix"]


@pytest.mark.parametrize(("caller", "is_first"), [(library("agents/base.py", "fit"), True), ((), False)])
def test_in_a_library_s_loop_the_switch_that_keeps_float32_tensors_comes_first(caller, is_first):
    fix = first_finding(without_shapes(256, FORWARD_PASS[:2] + caller + FORWARD_PASS[2:]))["fix"]
    assert fix.startswith("Call torch.set_float32_matmul_precision('medium')") == is_first and "autocast" in fix


def convolving(side, also="aten::relu", shapes=True, stack=FORWARD_PASS, trains=True, channels=32, **facts):
    """Twenty layers, on maps of this side."""
    arguments = {
        "Input Dims": [[32, channels, side, side], [channels, channels, 3, 3], *[[]] * 7],
        "Input type": ["float", "float", *[""] * 7],
        "Concrete Inputs": ["", "", "", "[1, 1]", "[1, 1]", "[1, 1]", "False", "[0, 0]", "1"],
    }

    def step(trace):
        for _ in range(20):
            with trace.inside("aten::convolution", **(arguments if shapes else {})):
                trace.host += 3000
            trace.work(1000, also)
        if trains:
            trace.work(1, "aten::convolution_backward")

    log = {"items": [Items(1, 32, 0, 0, 32 * 3 * (4 * side) ** 2)]}
    return savings(logged(GpuTrace().steps(step), log=log, stacks={stack: 1}, channels_last=False, **facts))


@pytest.mark.parametrize("shapes", [True, False])
def test_in_training_channels_last_is_for_large_feature_maps(shapes):
    assert convolving(56, shapes=shapes) == {"channels_first": pytest.approx(0.28, abs=0.01)}
    assert convolving(2, shapes=shapes, channels=256) == {}


def test_without_a_backward_pass_small_maps_gain_too():
    assert list(convolving(2, trains=False)) == ["channels_first"]


def test_convolutions_that_compute_much_on_each_byte_gain_nothing():
    assert convolving(56, channels=512) == {}


def test_small_images_have_large_maps_beside_their_filters():
    assert list(convolving(16)) == ["channels_first"]


def test_pooling_gains_most_from_channels_last():
    assert convolving(56, "aten::max_pool2d_with_indices") == {"channels_first": pytest.approx(0.47, abs=0.01)}


def test_channels_last_is_not_advised_where_it_would_be_slower_or_wrong():
    private = library("opacus/optimizers/optimizer.py", "DPOptimizer.step") + FORWARD_PASS
    assert convolving(56, "aten::instance_norm") == convolving(56, stack=private) == {}
    assert convolving(56, long_filters=True) == {} != convolving(56, long_filters=True, trains=False)


def dropping(elements):
    def step(trace):
        with trace.inside("aten::bernoulli_", **{"Input Dims": [[elements], [], []], "Input type": ["float", "", ""]}):
            trace.host += 40_000
        trace.work(60_000, "aten::mm")

    stacks = {FORWARD_PASS: 6, library("torch/nn/functional.py", "dropout") + FORWARD_PASS: 4}
    return logged(GpuTrace().steps(step), stacks=stacks)


def test_dropout_is_slow_only_where_an_element_takes_longer_than_with_rand():
    assert savings(dropping(3_000_000))["slow_dropout"] == pytest.approx(0.24, abs=0.01)
    assert "slow_dropout" not in savings(dropping(30_000_000))


def test_the_dropout_to_paste_keeps_the_mean_and_does_nothing_in_eval_mode(monkeypatch):
    monkeypatch.setattr(torch.nn.functional, "dropout", None)
    fixes = {each["rule"]: each["fix"] for each in report_on(dropping(3_000_000))["findings"]}
    exec(re.search(r"import torch;.*", fixes["slow_dropout"])[0], {})
    layer, ones = torch.nn.Dropout(0.2), torch.ones(100_000)
    assert (float(layer(ones).mean()), float((layer(ones) == 0).float().mean())) == pytest.approx((1, 0.2), abs=0.01)
    assert layer.eval()(ones) is ones


@pytest.mark.parametrize(
    ("channels", "width", "padding", "is_found"),
    [(1, 300, 0, True), (25, 300, 0, False), (1, 30, 0, False), (1, 300, 1, False)],
)
def test_a_filter_as_wide_as_its_one_channel_is_a_1d_convolution(channels, width, padding, is_found):
    arguments = {
        "Input Dims": [[50, channels, 100, 300], [100, channels, 4, width], *[[]] * 7],
        "Input type": ["float", "float", *[""] * 7],
        "Concrete Inputs": ["", "", "", "[1, 1]", f"[0, {padding}]", "[1, 1]", "False", "[0, 0]", "1"],
    }

    def step(trace):
        with trace.inside("aten::convolution", **arguments):
            trace.host += 70_000
        trace.work(30_000)

    saved = savings(logged(GpuTrace().steps(step), stacks={FORWARD_PASS: 1})).get("spanning_filters")
    assert saved == (pytest.approx(0.6, abs=0.02) if is_found else None)


def test_in_three_dimensions_channels_last_is_advised_only_where_shapes_show_narrow_layers():
    assert list(convolving(56, filters_in_3d=True)) == ["channels_first"]
    assert convolving(56, shapes=False, filters_in_3d=True) == {}
