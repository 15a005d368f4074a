"""Each rule fires on its cause, and a healthy job trips none."""

import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from profagent._analysis import evidence, files, slowdown, verdict
from profagent._analysis.intervals import Spans
from profagent._archive.records import Facts, Sample, Samples
from profagent._archive.runs import Run
from profagent._probe import steplog
from synthetic import GpuTrace, archived_run, step_log


def healthy(trace):
    for _ in range(20):
        trace.work(100)
        trace.launch(1000)


def blocking(trace):
    for _ in range(10):
        trace.launch(1000)
        began = trace.host
        trace.launch(2, "Memcpy DtoH (Device -> Pageable)", "gpu_memcpy", "cudaMemcpyAsync", blocks=True)
        trace.span("cpu_op", "aten::item", began, trace.host - began)
        trace.work(600)


def pageable(trace):
    trace.launch(8000, "Memcpy HtoD (Pageable -> Device)", "gpu_memcpy", "cudaMemcpyAsync", blocks=True)
    healthy(trace)


def tiny_kernels(trace):
    for _ in range(100):
        trace.work(40)
        trace.launch(5)


def over_gloo(trace):
    healthy(trace)
    trace.host = trace.device
    trace.work(15000, "gloo:all_reduce", "user_annotation")


def then(name, category, length):
    def body(trace):
        healthy(trace)
        trace.work(length, name, category) if category != "kernel" else trace.launch(length, name)

    return body


def judged(trace, tmp_path):
    return verdict.judge(files.from_path(trace.save(tmp_path / "trace.json")))


@pytest.mark.parametrize(
    ("body", "rule", "share"),
    [
        (blocking, "blocking_reads", 0.37),
        (pageable, "pageable_copies", 0.28),
        (tiny_kernels, "host_bound", 0.89),
        (over_gloo, "gpu_without_nccl", 0.43),
        (
            then("enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__", "user_annotation", 38000),
            "loader_starvation",
            0.5,
        ),
        (then("ncclDevKernel_AllReduce", "kernel", 20000), "exposed_communication", 0.5),
        (then("ampere_sgemm_128x64_nn", "kernel", 20000), "fp32_without_tensor_cores", 0.33),
        (then("DataParallel.forward", "user_annotation", 10), "data_parallel", None),
        (then("_compile.compile_inner (dynamo_timed)", "user_annotation", 90000), "recompilation", None),
    ],
)
def test_a_planted_cause_is_the_only_finding(tmp_path, body, rule, share):
    (finding,) = judged(GpuTrace().steps(body), tmp_path).findings
    assert (finding.rule, finding.lost_share) == (rule, share and pytest.approx(share, abs=0.02))


@pytest.mark.parametrize(
    "body",
    [
        healthy,
        then("enumerate(DataLoader)#_MultiProcessingDataLoaderIter.__next__", "user_annotation", 15000),
        then("cutlass_80_tensorop_s1688gemm_256x128<float>", "kernel", 20000),
    ],
    ids=["plain", "a loader hidden behind the GPU", "tf32"],
)
def test_a_healthy_job_is_nothing_to_fix(tmp_path, body):
    assert judged(GpuTrace().steps(body), tmp_path).verdict == "nothing to fix"


def test_memory_near_its_limit(tmp_path):
    trace = GpuTrace(deviceProperties=[{"name": "A100", "totalGlobalMem": 40 * 10**9}]).steps(healthy)
    trace.events.append(
        {"ph": "i", "name": "[memory]", "ts": 1, "args": {"Device Type": 1, "Total Allocated": 39 * 10**9}}
    )
    assert "39 GB of 40 GB" in judged(trace, tmp_path).findings[0].message


def of_run(tmp_path, **options):
    return evidence.from_runs([Run.open(archived_run(tmp_path / "archive", 1, **options))])


def test_a_straggler_among_64_ranks_has_its_host_and_gpu_hours(tmp_path):
    (finding,) = verdict.judge(of_run(tmp_path, ranks=64, late=42)).findings
    assert (finding.rule, finding.cause, finding.ranks, finding.hosts) == ("straggler", "compute", [42], ["n5"])
    assert finding.lost_share == pytest.approx(0.48 * 20 / 25, abs=0.03)
    assert finding.gpu_hours == pytest.approx(finding.lost_share * 25 * 64 / 3600, rel=0.01)


def test_start_up_and_pauses_come_from_the_step_log(tmp_path):
    walls = [4.1 if step % 20 == 0 else 0.1 for step in range(1, 201)]
    sightings = {step: [("evaluation", "train.py:9 in validate")] for step in range(20, 201, 20)}
    first, second = verdict.judge(of_run(tmp_path, start_up=140, walls=walls, sightings=sightings)).findings
    assert (first.rule, first.lost_share) == ("start_up", pytest.approx(0.7, abs=0.01))
    assert (second.cause, second.lost_share) == ("evaluation", pytest.approx(0.2, abs=0.01))
    assert "10 pauses took 40 s" in second.message and "train.py:9" in second.message


def test_workers_that_fill_all_cores_need_more_cores(tmp_path):
    found = of_run(tmp_path)
    for summary in found.ranks:
        summary.split.loader, summary.facts = 100, Facts(loader_workers=8, cpus=[0, 1])
    found.samples = [Samples(node="n0", cpus=4, points=[Sample(time, 3.9, 0, 0, 0, []) for time in range(9)])]
    findings = verdict.judge(found).findings
    assert [each.rule for each in findings] == ["loader_starvation", "too_few_cpus"]
    assert all("--cpus-per-task" in each.fix for each in findings)


def test_the_step_log_is_bounded_and_loses_no_time():
    walls = [0.05 + 3 * (step % 1000 == 0) for step in range(1, 100_001)]
    log = step_log(walls, loader=0.01)
    assert len(log.buckets) <= steplog.MAX_BUCKETS and sum(each.steps for each in log.buckets) == len(walls) - 1
    assert sum(each.wall for each in log.buckets) == pytest.approx(sum(walls[1:]))
    assert [(each.count, each.seconds) for each in log.pauses] == [(100, pytest.approx(300))]


def test_a_new_pace_is_a_slowdown_and_not_a_pause():
    log = step_log([0.2] * 299 + [0.9] * 100 + [0.2] * 100)
    (found,) = slowdown.find(log.buckets)
    assert (found.step, found.ongoing, log.pauses) == (300, False, [])
    assert found.lost == pytest.approx(70, rel=0.03)


@pytest.mark.parametrize("seed", range(10))
def test_noise_and_bursts_are_no_slowdown(seed):
    noise = random.Random(seed)
    walls = [0.05 * noise.lognormvariate(0, 0.5) * (4 if step % 200 < 10 else 1) for step in range(1500)]
    assert slowdown.find(step_log(walls).buckets) == []


intervals = st.lists(st.tuples(st.integers(0, 40), st.integers(0, 9)), max_size=8)


@given(intervals, intervals, st.integers(0, 50))
def test_intervals_behave_as_sets(first, second, until):
    def both(pairs):
        starts = np.array([start for start, _ in pairs], float)
        cells = {cell for start, length in pairs for cell in range(start, start + length)}
        return Spans.union(starts, starts + [length for _, length in pairs]), cells

    (a, x), (b, y) = both(first), both(second)
    assert [(a | b).total, (a & b).total, (a - b).total] == [len(x | y), len(x & y), len(x - y)]
    assert a.before(np.array([float(until)]))[0] == sum(cell < until for cell in x)
