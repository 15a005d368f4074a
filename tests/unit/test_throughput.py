"""FLOP/s and bytes/s against a device's limits, and when the shapes step is planned."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from profagent import _request
from profagent._config import Limits
from profagent._layout import Spool
from profagent._measure import oversized
from profagent._probe.schema import Items, Recorded
from profagent._records.summary import OperatorWork, Work
from profagent._ship import mentions, syntax
from profagent._spool import plan
from profagent._traces import arithmetic
from profagent._traces.table import Inputs, Kind
from support import ask, public
from synthetic import GEMM, GpuTrace, logged, report_on

SIDE = 4096


def report_on_device(name, product_us=2 * SIDE**3 / 156e6):
    """By default the products run at 156 TFLOP/s, and the addition moves 1,000 GB/s."""
    matrices = {"Input Dims": [[SIDE, SIDE]] * 2, "Input type": ["c10::BFloat16"] * 2}

    def step(trace):
        for operator, kernel, length in [("mm", GEMM, product_us)] * 10 + [
            ("add", "elementwise_kernel", 6 * SIDE**2 / 1e6)
        ]:
            with trace.inside(f"aten::{operator}", **matrices):
                trace.launch(length, kernel)
                trace.host += 1

    return GpuTrace(deviceProperties=[{"name": name, "computeMajor": 8}]).steps(step).report()


def test_each_costly_operator_has_its_bound_and_the_step_its_mfu():
    rates = report_on_device("NVIDIA A100-SXM4-80GB")["throughput"]
    assert (rates["flops_per_step"], rates["format"], rates["mfu"]) == (20 * SIDE**3, "bf16", approx(0.494, abs=0.002))
    assert [(each["name"], each["bound"], each["share_of_peak"]) for each in rates["operators"]] == [
        ("aten::mm", "compute", approx(0.5, abs=0.001)),
        ("aten::add", "memory", approx(1000 / 2039, abs=0.001)),
    ]


@pytest.mark.parametrize("name", ["Acme X1", "NVIDIA A100-SXM4-40GB MIG 1g.5gb", "NVIDIA RTX A1000"])
def test_an_unknown_device_gets_no_percentage(name):
    rates = report_on_device(name)["throughput"]
    assert (rates["mfu"], rates["operators"][0]["share_of_peak"]) == (None, None)
    assert rates["operators"][0]["flops_per_s"] == approx(156e12, rel=0.001)


def test_the_site_file_can_give_a_peak(site):
    site("peaks: [{name: acme x1, bf16: 624, gb_per_s: 2000}]")
    assert report_on_device("Acme X1 64GB")["throughput"]["mfu"] == approx(0.247, abs=0.002)


def test_nothing_to_fix_is_not_said_of_products_far_below_the_limit():
    assert report_on_device("NVIDIA H100 PCIe", 280)["verdict"] == "nothing to fix"
    slow = report_on_device("NVIDIA H100 PCIe", 9000)
    assert (slow["verdict"], "aten::mm (100%)" in slow["headline"]) == ("no large stall", True)


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ("torch", [(12, [[0, 0]])]),
        ("torch,ranks=2-3,skip=1,steps=2,repeat=2", [(9, [[2, 2]])]),
        ("torch,armed", []),
        ("torch,shapes", []),
        ("nsys", []),
    ],
)
def test_the_shapes_step_lies_clear_of_every_window(spec, expected):
    windows = plan.for_probe(Spool(Path("/spool")), _request.parse(spec), Limits()).windows
    assert [(each.first, each.ranks) for each in windows if each.kind == "shapes"] == expected


ANYTHING = st.recursive(st.integers(-2, 1 << 70) | st.text(max_size=2) | st.none(), st.lists, max_leaves=6)
SHAPE = st.lists(st.integers(0, 9), max_size=4) | ANYTHING


@given(
    st.sampled_from(
        ["mm", "addmm", "convolution", "convolution_backward", "_scaled_dot_product_flash_attention", "add"]
    ),
    st.lists(SHAPE, max_size=11),
    st.lists(
        st.sampled_from(["", "[1, 1]", "[0]", "True", "False", "[True, False, True]", "1e999", "{}", '"a"']),
        max_size=11,
    ),
)
def test_any_arguments_give_a_count_or_none(name, shapes, values):
    found = arithmetic.of(f"aten::{name}", Inputs(shapes, ["float"] * len(shapes), values))
    assert found is None or (found.flops >= 0 and found.bytes >= 0)


LARGE = st.lists(st.sampled_from([0, 1, 16, 600, 1 << 39]), max_size=3) | ANYTHING
NAMES = ["linear", "matmul", "addmm", "sub", "mul", "sum", "select", "diag", "one_hot", "embedding", "zero_"]


@given(st.lists(st.tuples(st.sampled_from(NAMES), st.lists(LARGE, max_size=3)), min_size=1, max_size=8))
def test_any_calls_give_oversized_tensors_with_sane_shares(calls):
    trace = GpuTrace()
    for name, shapes in calls:
        with trace.inside(f"aten::{name}", **{"Input Dims": shapes, "Input type": ["float"] * len(shapes)}):
            trace.host += 10
    read = trace.read()
    found = oversized.of(read, read.rows(Kind.OPERATOR))
    assert all(0 <= share <= 1 for each in found for share in each.shares.values())


@pytest.mark.parametrize(("name", "moves"), [("t", 0), ("transpose", 0), ("as_strided_", 0), ("tanh", 1), ("copy_", 1)])
def test_a_view_moves_no_bytes(name, moves):
    assert bool(arithmetic.of(f"aten::{name}", Inputs([[8, 4]], ["float"], []))) == moves


def test_a_switch_is_found_in_code_and_not_in_comments_or_docstrings():
    source = '''import torch
def setup(
    seed,
):
    """Never call empty_cache() here,
    nor set_num_threads(9)."""
    # torch.cuda.empty_cache()
    torch.autograd.set_detect_anomaly(False)
    torch.set_num_threads(8)
torch.backends.cudnn.benchmark = True
'''
    assert sorted(mentions.in_file("t.py", source.splitlines(), syntax.tree_of(source.splitlines()))) == [
        ("benchmark", ("t.py", 10, "<module>")),
        ("threads", ("t.py", 9, "setup")),
    ]


@pytest.mark.parametrize(("is_causal", "pairs"), [("False", 64 * 64), ("True", 64 * 65 // 2)])
def test_causal_attention_counts_the_pairs_that_it_computes(is_causal, pairs):
    values = ["", "", "", "", "True", "0.", is_causal, ""]
    inputs = Inputs([[2, 4, 64, 32]] * 3 + [[]] * 5, ["c10::Half"] * 3 + ["Scalar"] * 5, values)
    assert arithmetic.of("aten::_scaled_dot_product_efficient_attention", inputs).flops == 4 * 2 * 4 * pairs * 32


def test_a_convolution_whose_flops_are_unknown_is_not_called_bound_by_memory():
    operators = ask("report", public("resnet50-4-workers"))["throughput"]["operators"]
    assert {each["bound"] for each in operators if "convolution_backward" in each["name"]} == {None}


@pytest.mark.parametrize(("sizes", "wall", "flops"), [((9, 90), 1, 9e9), ((9, 90), 8, 1e9), ((9, 9), 1, 1e9)])
def test_the_flops_of_a_far_smaller_input_are_scaled_to_the_window_s(sizes, wall, flops):
    log = {"items": [Items(1, 1, 0, 0, size) for size in sizes]}
    run = logged(GpuTrace().steps(lambda trace: trace.work(9000, "aten::mm")), log=log)
    recorded = [Recorded(each.number, 0.009, 0) for each in run.ranks[0].steps]
    run.logs[0].log.disturbed = [*recorded, Recorded(50, wall / 1000, 0)]
    run.work = {0: Work(1e9, "fp32", [OperatorWork("aten::mm", 1e9, 1e6, "fp32", 1)], step=50)}
    assert report_on(run)["throughput"]["flops_per_step"] == approx(flops)
