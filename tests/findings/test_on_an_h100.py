"""Runs that were recorded on a real H100, with torch 2.11 and CUDA 13. Each job was also timed with its fix.

Some keep their traces, which are measured again here. The jobs took turns, so their start-up says nothing.
"""

import tarfile

import pytest

from profagent._analysis import archived_evidence, remeasure, verdict
from profagent._archive.homes import RunFolder
from profagent._archive.runs import Run
from profagent._measure import pace
from support import ROOT

# The rule, what its line holds, and the unprofiled step in ms without and with the fix.
FAULTS = {
    "attention_by_hand": ("attention_by_hand", "softmax", 38.6, 12.7),
    "channels_first": ("layout_conversions", "model(images)", 73.4, 41.7),
    "empties_the_cache": ("allocator_calls", "empty_cache", 38.4, 28.5),
    "fp32_transformer": ("fp32_without_tensor_cores", "model(tokens)", 52.8, 14.4),
    "loop_over_samples": ("tiny_operators", "for each in scores", 28.4, 6.9),
    "no_loader_workers": ("loader_starvation", "DataLoader(", 95.1, 14.8),
    "odd_vocabulary": ("awkward_dimensions", "model(tokens)", 40.2, 21.2),
    "pageable_batches": ("pageable_copies", "rows.to(", 36.5, 10.7),
    "unfused_optimizer": ("unfused_optimizer", "AdamW(", 34.8, 24.5),
    "unfused_pointwise": ("unfused_pointwise", "forward(rows)", 25.6, 4.5),
}


@pytest.fixture(scope="module")
def judge(tmp_path_factory):
    folder = tmp_path_factory.mktemp("h100")
    with tarfile.open(ROOT / "tests/fixtures/h100.tar.xz") as archive:
        archive.extractall(folder)

    def judged(name, window=None, is_armed=False):
        found = archived_evidence.from_runs([Run.open(RunFolder(folder / name))], window=window)
        if is_armed:
            found.windows, found.window, found.work = {}, "", {}
            vars(found).pop("ranks", None)
        elif (folder / name / "step-0").exists():
            found.ranks[0].device_operators = None
            remeasure.fill_in(found)
        return verdict.judge(found)

    return judged


def in_steps(result):
    return [each for each in result.findings if each.step_share]


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_found_at_its_line_and_the_best_case_is_near_the_timed_fix(judge, name):
    rule, text, before, after = FAULTS[name]
    result = judge(name)
    (finding,) = [each for each in in_steps(result)[: 1 + (name == "unfused_optimizer")] if each.rule == rule]
    assert text in finding.where.text
    assert -0.15 < finding.expected_step_ms / pace.of(result.job.evidence).ms - after / before < 0.03


def test_reads_that_find_the_device_done_are_named_at_their_line(judge):
    reads = next(each for each in in_steps(judge("norms_read_one_by_one"))[:2] if each.rule == "blocking_reads")
    assert ".item()" in reads.where.text and "Meanwhile" not in reads.message


def test_a_tiny_batch_is_to_be_raised(judge):
    assert "Raise the batch size" in in_steps(judge("tiny_batch"))[0].fix


@pytest.mark.parametrize("name", ["healthy", "whole_step_graph"])
def test_a_healthy_job_has_no_finding(judge, name):
    result = judge(name)
    assert result.findings == [] and "::::" not in result.headline


@pytest.mark.parametrize("is_armed", [False, True])
def test_a_copy_from_pageable_memory_is_no_host_code_although_the_device_seems_idle(judge, is_armed):
    assert [each.rule for each in in_steps(judge("pageable_batches", is_armed=is_armed))] == ["pageable_copies"]


def test_slow_first_batches_do_not_make_a_loader_slower_than_the_step(judge):
    (finding,) = in_steps(judge("no_loader_workers"))
    assert "idle for 92% of a step" in finding.message and "takes 162 ms to make" in finding.message


def test_attention_that_cudnn_compiles_for_each_new_token_is_named(judge):
    assert "cudnn_plans" in [each.rule for each in in_steps(judge("generation", "calls5-9"))]


def test_a_gpu_that_another_process_used_is_not_said_to_hide_kernels(judge):
    assert "Another process" in judge("generation", "calls101-105").headline


def test_collectives_that_the_host_does_not_wait_for_get_no_line(judge):
    late, exposed = in_steps(judge("ddp_slow_rank"))
    assert (late.ranks, "sleep" in late.where.text, exposed.where) == ([1], True, None)


def test_a_start_that_waits_for_a_lock_has_no_data_to_prepare(judge):
    start = judge("odd_vocabulary").findings[0]
    assert "flock" in start.where.text and start.fix.startswith("That line waits")
