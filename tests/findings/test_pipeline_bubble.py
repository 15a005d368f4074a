import pytest
from pytest import approx

from synthetic import (
    GpuTrace,
    first_finding,
    healthy,
    logged,
    savings,
)


def exchanging(call):
    def step(trace):
        with trace.inside(call, "user_annotation"):
            trace.launch(20_000, "ncclDevKernel_SendRecv")
        healthy(trace)

    return GpuTrace().steps(step)


def test_a_pipeline_is_told_of_micro_batches_and_not_of_ddp():
    found = logged(exchanging("nccl:coalesced"), wrapper="pipeline", micro_batches=2)
    assert savings(found) == {"pipeline_bubble": approx(0.44, abs=0.01)}
    assert "n_microbatches=16" in first_finding(found)["fix"]


@pytest.mark.parametrize(
    ("call", "rule"), [("nccl:recv 1<-0", "pipeline_bubble"), ("nccl:all_to_all", "exposed_communication")]
)
def test_in_a_bare_trace_the_calls_tell(call, rule):
    assert list(savings(exchanging(call))) == [rule]
