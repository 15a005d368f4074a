import pytest
from pytest import approx

from profagent._records.archived import PrivateTexts
from sampled import SCRIPT, own
from synthetic import (
    DOWNLOAD,
    GpuTrace,
    costs,
    first_finding,
    healthy,
    logged,
)


def test_a_read_costs_the_idle_time_after_it():
    def step(trace):
        for _ in range(10):
            trace.launch(1000)
            with trace.inside("aten::item"):
                trace.launch(2, *DOWNLOAD, blocks=True)
            trace.work(600)

    report = GpuTrace().steps(step).report()
    assert (
        costs(report) == {"blocking_reads": approx(0.37, abs=0.02)} and "aten::item" in report["findings"][0]["message"]
    )


@pytest.mark.parametrize("between", [20, 120])
@pytest.mark.parametrize(
    ("operator", "copy"),
    [
        ("aten::to", DOWNLOAD),
        ("aten::item", ("Memcpy DtoH (Device -> Pinned)", "gpu_memcpy", "cudaMemcpyAsync")),
        ("aten::item", ("__amd_rocclr_copyBuffer", "kernel", "hipMemcpyWithStream")),
        ("aten::to", ("CopyDeviceToHost", "kernel", "hipMemcpyWithStream")),
    ],
)
def test_a_loop_of_reads_needs_no_kernel(operator, copy, between):
    def read(trace):
        with trace.inside(operator):
            trace.launch(3, *copy, blocks=True)
            trace.work(12, "cudaStreamSynchronize", "cuda_runtime")
        trace.host += between

    (finding,) = GpuTrace().steps(read, 200, name=None).report()["findings"]
    assert finding["rule"] == "blocking_reads" and operator in finding["message"]


def test_downloads_that_nothing_waits_for_are_no_reads():
    def step(trace):
        for _ in range(50):
            trace.launch(5)
            trace.launch(2, "Memcpy DtoH (Device -> Pinned)", "gpu_memcpy", "cudaMemcpyAsync")
            trace.work(20)

    assert list(costs(GpuTrace().steps(step).report())) == ["host_bound"]


def test_a_wait_for_a_busy_gpu_costs_nothing():
    assert GpuTrace().steps(lambda trace: (healthy(trace), trace.synchronize())).report()["verdict"] == "no large stall"


def waiting_in(operator, text_of_line_30, stacks):
    def step(trace):
        for _ in range(10):
            trace.launch(1000)
            with trace.inside(operator):
                trace.launch(2, *DOWNLOAD, blocks=True)
            trace.work(600)

    found = logged(GpuTrace().steps(step), stacks=stacks)
    found.private = lambda: [PrivateTexts(lines={SCRIPT: {30: text_of_line_30}})]
    return found


@pytest.mark.parametrize(("text", "line"), [("total += loss.item()", 30), ("total += 1", None)])
def test_a_read_that_no_sample_saw_waiting_is_found_by_its_text(text, line):
    found = waiting_in("aten::item", text, {own("train:30"): 1})
    assert (first_finding(found)["where"] or {}).get("line") == line


@pytest.mark.parametrize(
    ("text", "title"),
    [("x = torch.tensor(0.0).to(device)", "Uploading"), ("x = torch.tensor([1]) * y.item()", "Reading")],
)
def test_a_line_that_only_writes_a_number_out_is_no_read(text, title):
    found = waiting_in("aten::to", text, {own("train:30"): 6, own("train:31"): 4})
    for sample in found.profile.samples:
        sample.device_busy = sample.place.line == 30
    assert first_finding(found)["title"].startswith(title)
