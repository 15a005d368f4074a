"""Each figure and verdict that is published for the public traces."""

import functools
import json

import pytest

from profagent import _traces
from profagent._analysis.steps import on_host
from support import ask, profagent, public


@functools.cache
def report(name):
    return ask("report", public(name))


def rules(name):
    return [finding["rule"] for finding in report(name)["findings"]]


def share(name, part):
    split = report(name)["ranks"][0]["split"]
    return split[part] / sum(split.values())


@pytest.mark.parametrize("name", ["h100-bert", "h100-vit", "sglang-decode", "vllm-graphs", "triton"])
def test_device_figures_match_tracelens_within_a_microsecond(name):
    expected = json.loads(public("expected.json").read_text())[name]
    assert {key: report(name)["ranks"][0]["device"][key] for key in expected} == pytest.approx(expected, abs=0.001)


@pytest.mark.parametrize(
    ("name", "median", "mean"), [("resnet50-no-workers", 176.273, 177.592), ("resnet50-4-workers", 126.548, 141.068)]
)
def test_step_times_match_the_spans_and_tensorboard(name, median, mean):
    steps = on_host(_traces.read(next(public(name).iterdir()))[0])
    assert report(name)["ranks"][0]["step_ms"] == pytest.approx(median, abs=0.001)
    assert (steps.end - steps.start).mean() / 1000 == pytest.approx(mean, rel=0.02)


def test_the_nsys_export_has_flameox_s_counts():
    counts = report("nsys-rtx3060")["ranks"][0]["counts"]
    assert (counts["kernel"], counts["copy"], counts["runtime"]) == (3, 1, 33)
    assert [rank["rank"] for rank in report("nsys-2gpu-before")["ranks"]] == [0, 1]


def test_a_loader_without_workers_costs_its_idle_time_not_its_raw_time():
    first = report("resnet50-no-workers")["findings"][0]
    assert (first["rule"], first["cause"]) == ("loader_starvation", "input")
    assert first["lost_share"] == pytest.approx(0.34, abs=0.025)
    assert "up to" in profagent("report", public("resnet50-no-workers")).stdout


def test_four_workers_leave_a_busy_gpu_in_fp32():
    assert rules("resnet50-4-workers") == ["fp32_without_tensor_cores"]
    assert share("resnet50-4-workers", "compute") + share("resnet50-4-workers", "copies") == pytest.approx(
        0.8, abs=0.04
    )


def test_one_step_of_dlrm_is_host_bound_and_names_no_straggler():
    assert (rules("dlrm-8-ranks"), len(report("dlrm-8-ranks")["ranks"])) == (["host_bound"], 8)


def test_bert_is_host_bound_at_an_unknown_cost():
    assert [(each["rule"], each["lost_share"]) for each in report("h100-bert")["findings"]] == [("host_bound", None)]


def test_an_opening_gap_and_a_wait_for_a_busy_gpu_are_nothing_to_fix():
    assert [report(name)["verdict"] for name in ("sglang-decode", "triton", "vllm-graphs")] == ["nothing to fix"] * 3
    assert share("sglang-decode", "compute") == pytest.approx(0.93, abs=0.01)


def test_the_mi300_s_all_reduce_is_exposed_and_the_profiler_s_sync_is_not_charged():
    (finding,) = report("mi300-allreduce")["findings"]
    assert (finding["rule"], finding["lost_share"]) == ("exposed_communication", pytest.approx(0.64, abs=0.025))
    assert report("mi300-allreduce")["ranks"][0]["collectives"][0]["gb_per_s"] == pytest.approx(2, abs=0.3)


def test_idle_time_with_work_queued_means_cannot_tell():
    assert (report("a100-training-26mb")["verdict"], rules("a100-training-26mb")) == ("cannot tell", [])
    assert "unrecorded" in report("a100-training-26mb")["headline"]


def test_an_nccl_job_without_kernels_is_no_gpu_data():
    assert (report("no-rank")["verdict"], report("no-rank")["ranks"][0]["device"]) == ("no GPU data", None)


@pytest.mark.parametrize(
    ("name", "ranks"),
    [
        ("bare-array-2020", [0]),
        ("cpu-only", [34]),
        ("huge-integer", [0]),
        ("mi250", [0]),
        ("nccl-metadata", [0]),
        ("two-of-128-ranks", [0, 1]),
    ],
)
def test_every_other_trace_is_read_and_fits_one_screen(name, ranks):
    assert [rank["rank"] for rank in report(name)["ranks"]] == ranks
    assert len(profagent("report", public(name)).stdout.splitlines()) <= 24


def test_four_workers_are_faster_because_of_the_loader():
    slow, fast = public("resnet50-no-workers"), public("resnet50-4-workers")
    result = ask("compare", slow, fast, "--fail-above", 5)
    assert (result["change"], result["exceeds_noise"]) == (pytest.approx(-0.26, abs=0.03), True)
    assert (result["parts"][0]["name"], [each["rule"] for each in result["findings_gone"]]) == (
        "loader",
        ["loader_starvation"],
    )
    assert profagent("compare", fast, slow, "--fail-above", 5, check=False).returncode == 1
    assert "No change beyond the noise" in profagent("compare", fast, fast, "--fail-above", 0).stdout


def test_nsys_exports_without_steps_are_compared_by_their_work():
    result = ask("compare", public("nsys-2gpu-before"), public("nsys-2gpu-after"))
    assert (result["basis"], result["exceeds_noise"], result["parts"][0]["name"]) == ("kernel counts", None, "host")
    assert 0.05 < result["change"] < 0.2
