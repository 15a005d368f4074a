import pytest

from profagent._probe.schema import CpuUse
from sampled import FORWARD_PASS, own
from synthetic import GpuTrace, first_finding, logged, report_on, savings


def computing(long_us=0, short_us=0, spins=False, stacks=None, longer=1, **facts):
    def step(trace):
        for number in range(short_us // 10):
            trace.work(10, f"aten::small{number % 4}")
        if long_us:
            trace.work(long_us, "aten::mm")

    use = CpuUse(steps=100, wall=10, user=20 if spins else 10, running=10)
    facts = {"cpus": [0, 1, 2, 3], "cores": 4} | facts
    trace, stacks = GpuTrace().steps(step), stacks or {FORWARD_PASS: 10}
    return logged(trace, walls=[longer * (long_us + short_us) / 1e6] * 400, log={"cpu": use}, stacks=stacks, **facts)


def test_large_operators_gain_from_the_cores_that_are_free():
    assert savings(computing(8000, 2000, threads=1)) == {"idle_cores": pytest.approx(0.6, abs=0.02)}
    assert "set_num_threads(3)" in first_finding(computing(10_000, threads=1, loader_workers=1))["fix"]


def test_the_user_s_own_line_is_named_and_a_library_s_is_overruled():
    run = computing(10_000, threads=1)
    assert "If a library lowers it again" in first_finding(run)["fix"]
    run.profile.mentions = [("threads", *own("main:3"))]
    assert first_finding(run)["where"]["line"] == 3


@pytest.mark.parametrize(
    "run",
    [
        computing(500, 9500, threads=1),
        computing(10_000, threads=2, cores=2),
        computing(10_000, threads=1, cores=0),
        computing(1000, 9000, spins=True, threads=2, cores=2),
        computing(0, 10_000, spins=True, longer=3, threads=2, cores=2),
    ],
    ids=["small operators", "hardware threads", "unknown cores", "a tenth would take twice as long", "unseen steps"],
)
def test_without_evidence_the_threads_are_left_alone(run):
    assert savings(run) == {}


def test_threads_that_only_spin_are_no_alarm_and_come_last():
    assert report_on(computing(0, 10_000, spins=True, threads=2))["verdict"] == "no large stall"
    stacks = {FORWARD_PASS: 9.3, own("<module>:50", "train:19", "decode:4"): 0.7}
    found = savings(computing(0, 20_000 - 1000, spins=True, stacks=stacks, threads=2))
    assert list(found)[-1] == "spinning_threads"


@pytest.mark.parametrize(("longer", "is_noted"), [(3, True), (1, False)])
def test_a_window_of_unusually_short_steps_is_noted(longer, is_noted):
    assert (
        any("may not be the usual" in each for each in report_on(computing(10_000, longer=longer))["notes"]) == is_noted
    )
