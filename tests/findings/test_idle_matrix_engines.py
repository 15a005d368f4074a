import pytest

from synthetic import (
    GpuTrace,
    costs,
)


@pytest.mark.parametrize(("mme", "expected"), [(0.1, {"idle_matrix_engines": None}), (0.6, {})])
def test_matrix_engines_must_idle_while_the_tensor_cores_work(mme, expected):
    def step(trace):
        trace.span("kernel", "mme", trace.host, mme * 1000, thread=1)
        trace.span("kernel", "tpc", trace.host, 800, thread=2)
        trace.work(1000)

    trace = GpuTrace().steps(step)
    for thread, engine in enumerate(["[D0] MME 0", "[D0] TPC 0"], 1):
        trace.events.append({"ph": "M", "name": "thread_name", "pid": 0, "tid": thread, "args": {"name": engine}})
    report = trace.report()
    assert (costs(report), report["ranks"][0]["engines"]) == (expected, {"MME": mme, "TPC": 0.8})
