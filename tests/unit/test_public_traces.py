"""Each figure and verdict that is published for the public traces."""

import functools
import json
from collections import Counter

import pytest

from profagent import _traces
from profagent._analysis import files, verdict
from profagent._compare.comparison import compare
from profagent._measure.window import Window
from profagent._report import compare_wording, terminal
from profagent._traces.links import NO_ROW
from profagent._traces.table import Kind
from support import ask, profagent, public, read_trace
from synthetic import report_on


@functools.cache
def evidence(name):
    return files.from_path(public(name))


@functools.cache
def report(name):
    return report_on(evidence(name))


def screen(name, capsys):
    terminal.show(evidence(name), verdict.judge(evidence(name)))
    return capsys.readouterr().out


def first_trace(name):
    return _traces.read(min(public(name).iterdir()))[0]


def rules(name):
    """Of the findings that are large, or of unknown cost."""
    return [finding["rule"] for finding in report(name)["findings"] if (finding["lost_share"] or 1) >= 0.1]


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
    steps = Window(first_trace(name)).steps
    assert report(name)["ranks"][0]["step_ms"] == pytest.approx(median, abs=0.001)
    assert (steps.end - steps.start).mean() / 1000 == pytest.approx(mean, rel=0.02)


def test_the_nsys_export_has_flameox_s_counts():
    counts = report("nsys-rtx3060")["ranks"][0]["counts"]
    assert (counts["kernel"], counts["copy"], counts["runtime"]) == (3, 1, 33)
    assert [rank["rank"] for rank in report("nsys-2gpu-before")["ranks"]] == [0, 1]


def test_a_loader_without_workers_costs_its_idle_time_not_its_raw_time(capsys):
    first = report("resnet50-no-workers")["findings"][0]
    assert (first["rule"], first["cause"]) == ("loader_starvation", "input")
    assert first["lost_share"] == pytest.approx(0.34, abs=0.025)
    assert "up to" in screen("resnet50-no-workers", capsys)


def test_four_workers_leave_a_busy_gpu_in_fp32():
    assert rules("resnet50-4-workers")[0] == "fp32_without_tensor_cores"
    assert share("resnet50-4-workers", "compute") + share("resnet50-4-workers", "copies") == pytest.approx(
        0.8, abs=0.04
    )


def test_one_step_of_dlrm_is_host_bound_and_names_no_straggler():
    assert (rules("dlrm-8-ranks")[0], len(report("dlrm-8-ranks")["ranks"])) == ("host_bound", 8)
    assert "straggler" not in rules("dlrm-8-ranks")


def test_bert_is_host_bound_at_an_unknown_cost():
    assert [(each["rule"], each["lost_share"]) for each in report("h100-bert")["findings"]] == [("host_bound", None)]


def test_an_opening_gap_and_a_wait_for_a_busy_gpu_are_no_stall():
    assert [report(name)["verdict"] for name in ("sglang-decode", "triton", "vllm-graphs")] == ["no large stall"] * 3
    assert share("sglang-decode", "compute") == pytest.approx(0.93, abs=0.01)


def test_the_mi300_s_all_reduce_is_exposed_and_the_profiler_s_sync_is_not_charged():
    finding, layout = report("mi300-allreduce")["findings"]
    assert layout["rule"] == "layout_conversions"  # It runs torch's own batch norm, with the channels first.
    assert (finding["rule"], finding["lost_share"]) == ("exposed_communication", pytest.approx(0.64, abs=0.025))
    assert report("mi300-allreduce")["ranks"][0]["collectives"][0]["gb_per_s"] == pytest.approx(2, abs=0.3)


def test_idle_time_with_work_queued_means_cannot_tell():
    assert (report("a100-training-26mb")["verdict"], rules("a100-training-26mb")) == ("cannot tell", [])
    assert "unrecorded" in report("a100-training-26mb")["headline"]


def test_an_nccl_job_without_kernels_is_no_gpu_data():
    assert (report("no-rank")["verdict"], report("no-rank")["ranks"][0]["device"]) == ("no GPU data", None)


@pytest.mark.parametrize(
    ("name", "ranks", "found"),
    [
        ("bare-array-2020", [0], ["host_bound", "fp32_without_tensor_cores"]),
        ("cpu-only", [34], []),
        ("huge-integer", [0], []),
        ("h100-vit", [0], ["host_bound"]),
        ("merged-4-ranks", [0, 1, 2, 3], ["host_bound"]),
        ("mi250", [0], ["host_bound"]),
        ("nsys-2gpu-after", [0, 1], ["blocking_reads"]),
        ("nsys-rtx3060", [0], []),
        ("nccl-metadata", [0], ["host_bound"]),
        ("two-of-128-ranks", [0, 1], ["exposed_communication", "host_bound"]),
        ("nsys-2gpu-before", [0, 1], []),
        ("streams-blocking", [0], ["exposed_copies", "fp32_without_tensor_cores", "blocking_reads"]),
        ("streams-non-blocking", [0], ["fp32_without_tensor_cores", "pageable_copies"]),
    ],
)
def test_every_other_trace_has_its_findings_on_one_screen(name, ranks, found, capsys):
    assert ([rank["rank"] for rank in report(name)["ranks"]], rules(name)) == (ranks, found)
    shown = screen(name, capsys)
    assert len(shown.splitlines()) <= 24 and shown.count("\nFix ") == min(
        3, len(verdict.judge(evidence(name)).findings)
    )
    assert not [note for note in report(name)["notes"] if "failed" in note or "start-up" in note]


def test_a_merged_file_is_four_ranks_of_three_steps():
    ranks = report("merged-4-ranks")["ranks"]
    assert [(rank["rank"], rank["steps"], "devices" in rank) for rank in ranks] == [(n, 3, False) for n in range(4)]
    assert [rank["step_ms"] for rank in ranks] == pytest.approx([47.225, 45.433, 45.585, 45.307], abs=0.001)
    assert sum(rank["counts"]["kernel"] + rank["counts"]["collective"] for rank in ranks) == 12381


def test_a_cold_start_is_named_and_not_charged_to_the_host():
    assert (report("alexnet-cold")["verdict"], rules("alexnet-cold")) == ("cannot tell", [])
    assert "43.3 s of the trace are one-time start-up" in report("alexnet-cold")["headline"]


@pytest.mark.parametrize("name", ["resnet50-4-workers", "h100-vit"])
def test_device_operators_agree_with_the_profiler_s_own_ids(name):
    """We link by nesting. The file also gives each kernel its operator's id, which is an independent answer."""
    spans = [event for event in read_trace(next(public(name).iterdir()))["traceEvents"] if event["ph"] == "X"]
    ids = [(e, e["args"].get("External id") or e["args"].get("external id")) for e in spans if "args" in e]
    operators = {number: event["name"] for event, number in ids if event["cat"] in ("cpu_op", "Operator")}
    expected = Counter()
    for event, number in ids:
        if event["cat"].lower().removeprefix("gpu_") in ("kernel", "memcpy", "memset"):
            expected[operators[number]] += event["dur"] / 1000
    found = {each["name"]: each["device_ms"] for each in report(name)["device_operators"]}
    assert found == pytest.approx(expected, rel=0.001, abs=0.01)
    assert list(found.values()) == sorted(found.values(), reverse=True)


def test_under_nsys_ranges_are_the_operators():
    assert report("nsys-2gpu-before")["device_operators"][0]["name"] == "flash_attn::_flash_attn_forward"


def test_a_backward_kernel_leads_to_its_forward_operator_shapes_and_module():
    trace = first_trace("mi300-allreduce")
    kernels = trace.rows(Kind.KERNEL, named="batch_norm_backward")
    kernels = kernels[trace.launch_of(kernels) != NO_ROW]
    assert {trace.name(row) for row in trace.forward_of(kernels)} == {"aten::native_batch_norm"}
    assert {trace.name(row).partition("_")[0] for row in trace.module_of(kernels)} == {"BatchNorm2d"}
    assert len(trace.inputs_of(kernels[0]).shapes[0]) == 4 and trace.inputs_of(kernels[0]).types[0] == "c10::BFloat16"
    message = trace.messages_of(trace.rows(Kind.COLLECTIVE))[-1]
    assert (message.group, message.group_size) == ("0", 8)


def test_four_workers_are_faster_because_of_the_loader():
    slow, fast = public("resnet50-no-workers"), public("resnet50-4-workers")
    result = ask("compare", slow, fast, "--fail-above", 5)
    assert (result["change"], result["exceeds_noise"]) == (pytest.approx(-0.26, abs=0.03), True)
    assert (result["parts"][0]["name"], [each["rule"] for each in result["findings_gone"]]) == (
        "data loader",
        ["loader_starvation"],
    )
    assert profagent("compare", fast, slow, "--fail-above", 5, check=False).returncode == 1
    assert [round(each["b_ms"] - each["a_ms"], 1) for each in result["operators"][:2]] == [-3.8, 3.6]
    report = report_on(evidence("resnet50-4-workers"))
    assert report["ranks"][0]["step_ms"] == 126.548 and report["mean_step_ms"] == result["b_step_ms"]
    assert result["b_step_ms"] == pytest.approx(sum(each["b_ms"] for each in result["parts"]), abs=0.001)
    same = compare(evidence("resnet50-4-workers"), evidence("resnet50-4-workers"))
    assert compare_wording.headline(same).startswith("No change beyond the noise")


def test_nsys_exports_without_steps_are_compared_by_their_work():
    result = ask("compare", public("nsys-2gpu-before"), public("nsys-2gpu-after"))
    assert (result["basis"], result["exceeds_noise"], result["parts"][0]["name"]) == (
        "kernel counts",
        None,
        "after reading a result",
    )
    assert 0.05 < result["change"] < 0.2
    flash = next(each for each in result["operators"] if "flash_fwd" in each["name"])
    assert (round(flash["b_measured_ms"]), round(flash["b_ms"])) == (120, 133)


def test_blocking_copies_are_chiefly_downloads():
    assert report("streams-blocking")["headline"] == "Copies to the host hold up the device."


def test_copies_that_do_not_block_save_28_percent_around_one_kernel():
    result = compare(evidence("streams-blocking"), evidence("streams-non-blocking"))
    assert (result.change, result.scale) == (pytest.approx(197 / 274 - 1, abs=0.01), 1)
    assert compare(evidence("streams-blocking"), evidence("nsys-2gpu-after")).change is None
