import pytest
from pytest import approx

from synthetic import (
    GpuTrace,
    costs,
    first_finding,
    healthy,
    logged,
    with_kernel,
)


@pytest.mark.parametrize("name", ["ncclDevKernel_AllReduce", "void dpsk::ep::internode::combine<false, 8>(int4*)"])
def test_a_collective_that_nothing_hides(name):
    assert costs(with_kernel(name).report()) == {"exposed_communication": approx(0.5, abs=0.01)}


@pytest.mark.parametrize("calls", [1, 20])
def test_a_reduction_for_each_parameter_is_told_of_ddp(calls):
    trace = GpuTrace().steps(
        lambda t: (healthy(t), [t.launch(20_000 / calls, "ncclDevKernel_AllReduce") for _ in range(calls)])
    )
    finding = first_finding(logged(trace, wrapper="none", trains=True))
    assert ("DistributedDataParallel" in finding["fix"]) == (calls > 1)


def test_a_collective_behind_compute_costs_nothing():
    trace = GpuTrace().steps(lambda t: (t.span("kernel", "ncclDevKernel_AllReduce", t.device, 15_000, 20), healthy(t)))
    assert trace.report()["verdict"] == "no large stall"


@pytest.mark.parametrize(
    ("operation", "sent", "received", "gb_per_s"),
    [
        ("_allgather_base", 10**7, 64 * 10**7, 128),
        ("all_gather", 10**7, None, 128),
        ("_reduce_scatter_base", 64 * 10**7, 10**7, 128),
        ("allreduce", 10**7, 10**7, 2),
    ],
)
def test_bandwidth_counts_the_whole_buffer(operation, sent, received, gb_per_s):
    message = {"Collective name": operation, "In msg nelems": sent, "Out msg nelems": received, "Group size": 64}
    report = with_kernel("ncclDevKernel_Generic", dtype="Float", **message).report()
    (finding,) = report["findings"]
    assert report["ranks"][0]["collectives"][0]["gb_per_s"] == gb_per_s and f"at {gb_per_s} GB/s" in finding["message"]
    assert ("slow for a GPU fabric" in finding["fix"]) == (gb_per_s < 5)
