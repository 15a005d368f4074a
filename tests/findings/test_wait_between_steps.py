from pytest import approx

from synthetic import (
    GpuTrace,
    costs,
    healthy,
)


def loop(between, inside=0):
    trace = GpuTrace()
    for number in range(6):
        trace.host += between
        with trace.inside(f"step {number}", "user_annotation"):
            trace.host += inside
            healthy(trace)
            trace.host = trace.device
    return trace.report()


def test_a_wait_between_marked_steps_is_probably_input():
    report = loop(between=80_000)
    assert (report["ranks"][0]["steps"], report["ranks"][0]["step_ms"]) == (6, approx(100, abs=0.2))
    assert costs(report) == {"wait_between_steps": approx(0.8, abs=0.01)} and report["findings"][0]["cause"] == "input"


def test_a_wait_inside_them_is_not():
    assert list(costs(loop(between=100, inside=80_000))) == ["host_bound"]
