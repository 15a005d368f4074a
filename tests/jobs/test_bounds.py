"""A window takes no more of the job's memory than the site allows, whatever the job's steps are like."""

import json

import pytest

from support import ask

pytestmark = pytest.mark.slow

LIMIT_MB = 80
PEAK = """
import pathlib, resource
def peak(): return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6
cell = torch.nn.LSTMCell(8, 8)
optimizer = torch.optim.SGD(cell.parameters(), lr=0.01)
def unrolled(cells):
    state = None
    for _ in range(cells):
        state = cell(torch.ones(2, 8), state)
    return state[0].sum()
"""


@pytest.fixture
def bounded(profiled, script, site):
    """Runs steps that are alike, and gives the outcome. The first shows what the job needs by itself."""

    def run(step, spec="skip=2", steps=4, setup=""):
        limit = 200 if "stack" in spec else LIMIT_MB
        site(f"limits: {{window_mb: {limit}}}")
        loop = f"for number in range({steps}):\n    {step}\n    optimizer.step()\n    alone = alone if number else peak()\n"
        outcome = profiled(script(PEAK + setup + "\n" + loop + "print(peak() - alone)"), spec, compare=False)
        assert float(outcome.done.stdout) < limit
        return outcome

    return run


def test_a_window_ends_with_the_last_step_that_fits_and_the_report_says_why(bounded):
    outcome = bounded("unrolled(80).backward()", steps=8)
    whole = len(outcome.steps[0])
    assert outcome.ranks == [(0, "captured")] and 2 <= whole <= 4
    assert f"closed after {whole} of 5 steps" in outcome.reason and "window_mb" in outcome.status["ranks"][0]["fix"]
    report = ask("report", "last")
    assert report["ranks"][0]["steps"] == whole and any(outcome.reason in note for note in report["notes"])


@pytest.mark.quiet  # In mid-step only our thread can close a window, and it needs a core in time.
@pytest.mark.parametrize(
    ("step", "spec"),
    [
        ("unrolled(450).backward()", "skip=2"),
        ("any(torch.ones(1) + 1 is None for _ in range(30_000)); unrolled(1).backward()", "skip=2,shapes"),
        ("[abs(max(0, 1)) for _ in range(600_000)]; unrolled(1).backward()", "skip=2,stack"),
    ],
    ids=["in backward", "outside autograd", "in Python calls"],
)
def test_of_a_step_that_is_too_large_a_part_is_kept(bounded, step, spec):
    outcome = bounded(step, spec)
    assert (outcome.ranks, outcome.steps) == ([(0, "partial")], [[3]]) and "part of one step" in outcome.reason
    assert ask("report", "last")["ranks"][0]["steps"] == 0


def test_no_window_opens_where_one_native_call_would_overfill_it(bounded):
    outcome = bounded("gru(torch.ones(2500, 1, 4))[0].sum().backward()", setup="gru = torch.nn.GRU(4, 4)")
    assert (outcome.ranks, outcome.traces) == ([(0, "missing")], []) and "no window was opened" in outcome.reason


def test_a_job_s_own_memory_does_not_shorten_its_window(profiled, script, site):
    site("limits: {window_mb: 20}")
    body = "optimizer = train(4)\nkept = [(torch.ones(25_000_000), train(1, optimizer)) for _ in range(5)]"
    outcome = profiled(script(body), compare=False)
    assert (outcome.steps, outcome.reason) == ([[5, 6, 7, 8, 9]], None)


@pytest.mark.quiet
def test_large_tensors_that_a_window_keeps_from_being_reused_are_given_back(profiled, script):
    """Each slice's gradient is as large as the whole tensor. Their gaps once came to 3 GB."""
    body = """
        import resource
        model = torch.nn.Sequential(torch.nn.Conv1d(8, 512, 1), torch.nn.BatchNorm1d(512))
        optimizer, peaks = torch.optim.Adam(model.parameters()), []
        for _ in range(9):
            y = model(torch.randn(16, 8, 600)).transpose(1, 2)
            sum(y[row, :500].mean() + y[row, :500].std() for row in range(16)).backward()
            peaks.append(resource.getrusage(0).ru_maxrss * 1024 / 1e6)
            optimizer.step()
        print(peaks[-1] - peaks[3])
        """
    outcome = profiled(script(body), compare=False)
    assert float(outcome.done.stdout) < 300 and outcome.steps == [[5, 6, 7, 8, 9]]


@pytest.mark.quiet
def test_a_job_without_steps_is_bounded_too(profiled, script, site):
    site(f"limits: {{window_mb: {LIMIT_MB}}}")
    body = """
        import resource
        x, before, seen = torch.zeros(8), resource.getrusage(0).ru_maxrss, False
        while not seen or torch.autograd._profiler_enabled():
            x, seen = (x * 0.9 + 1).clamp(0, 5), seen or torch.autograd._profiler_enabled()
        print((resource.getrusage(0).ru_maxrss - before) * 1024 / 1e6)
        """
    outcome = profiled(script(body, prelude="import torch"), compare=False)
    assert float(outcome.done.stdout) < LIMIT_MB and outcome.ranks == [(0, "captured")]
    assert "closed early" in outcome.reason


def test_near_its_memory_limit_a_job_gets_a_short_window_or_none(profiled, script):
    body = (
        PEAK
        + """
def allow(megabytes):
    os.environ["SLURM_MEM_PER_NODE"] = str(int(open("/proc/self/statm").read().split()[1]) // 256 + megabytes)
for number in range(1, 14):
    if number in (2, 8):
        allow(70 if number == 2 else 4)
    unrolled(40).backward()
    optimizer.step()
time.sleep(1.2)
print(*[path.read_text() for path in pathlib.Path(os.environ["PROFAGENT_SPOOL"]).glob("processes/*/state.json")])
"""
    )
    outcome = profiled(script(body), "skip=3,repeat=2", compare=False)
    assert len(outcome.steps) == 1 and len(outcome.steps[0]) < 5 and "memory limit" in outcome.reason
    assert json.loads(outcome.done.stdout)["not_opened"] == "memory"
