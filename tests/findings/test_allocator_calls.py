from pytest import approx

from synthetic import GpuTrace, healthy, savings


def with_calls(*calls):
    return GpuTrace().steps(
        lambda t: (healthy(t), t.synchronize(), [t.work(10_000, each, "cuda_runtime") for each in calls])
    )


def test_frees_and_allocations_in_each_step():
    assert savings(with_calls("cudaFree", "cudaMalloc"))["allocator_calls"] == approx(0.5, abs=0.01)
    assert "host_bound" not in savings(with_calls("hipFree", "hipMalloc"))


def test_a_cache_that_only_fills_is_something_else():
    assert "allocator_calls" not in savings(with_calls("cudaMalloc"))
