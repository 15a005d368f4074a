"""The report names the user's own line, in real jobs."""

import importlib.util
import json
import os
import signal
import subprocess
import time
from pathlib import Path

import pytest

from jobs.conftest import NEWEST, OLDEST, python
from support import BIN, ask, profagent, read_trace, until

pytestmark = pytest.mark.slow

BUSY = """
def busy(seconds):
    end = time.monotonic() + seconds
    while time.monotonic() < end: pass
"""


def line_of(command, text):
    return 1 + next(number for number, line in enumerate(Path(command[1]).read_text().splitlines()) if text in line)


@pytest.mark.quiet
def test_what_the_loader_s_workers_do_is_named_and_its_text_stays_private(profiled, script, tmp_path):
    command = script("""
        class Rows(torch.utils.data.Dataset):
            def __len__(self): return 12
            def decode(self):
                end = time.monotonic() + 0.05
                while time.monotonic() < end: token = "hunter2"
            def __getitem__(self, index): return self.decode() or torch.ones(4)
        optimizer = train(1)
        for epoch in range(3):
            for batch in torch.utils.data.DataLoader(Rows(), num_workers=1):
                train(1, optimizer)
        """)
    folder = Path(profiled(command, "armed", compare=False).status["path"])
    report = ask("report", "last")
    finding, number = report["findings"][0], line_of(command, "hunter2")
    assert (finding["rule"], finding["where"]["line"]) == ("loader_starvation", line_of(command, "DataLoader("))
    assert f"job.py:{number} in decode" in finding["message"]
    assert "hunter2" in {each["line"]: each["text"] for each in report["lines"][:2]}[number]
    holding = [path for path in folder.rglob("*") if path.is_file() and b"hunter2" in path.read_bytes()]
    assert [path.stat().st_mode & 0o777 for path in holding] == [0o600]
    archived = (folder / "report.html").read_text()
    assert f"job.py:{number} in decode" in archived and "time.monotonic() + 0.05" not in archived
    profagent("report", "last", "--html", page := tmp_path / "own.html")
    assert "<code>        end = time.monotonic() + 0.05</code>" in page.read_text()


@pytest.mark.quiet
def test_an_evaluation_at_step_100_is_named_and_its_window_is_recorded_again(profiled, script, site):
    site("share_source: yes")
    command = script(
        BUSY
        + """
class Slow(torch.nn.Linear):
    # Over 5 ms, after which a thread may demand the GIL. Else some samples come a second late.
    def forward(self, x): return busy(0.008) or super().forward(x)
def estimate_loss():
    with torch.no_grad():
        return sum(model(torch.ones(4)) for _ in range(200))
def maybe_save(step): step % 50 or estimate_loss()
model = Slow(4, 4)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for step in range(1, 131):
    model(torch.ones(4)).sum().backward()
    busy(0.003)
    optimizer.step()
    maybe_save(step)
optimizer = train(3, model=torch.nn.Linear(4, 4))
train(12, optimizer, torch.nn.Linear(4, 4))
"""
    )
    outcome = profiled(command, compare=False)
    report = ask("report", "last")
    finding = next(each for each in report["findings"] if each["rule"] == "pauses")
    assert (finding["cause"], finding["where"]["function"], "2 pauses" in finding["message"]) == (
        "evaluation",
        "estimate_loss",
        True,
    )
    # Which of the two clean windows is shown depends on how much the machine's load slowed each.
    assert report["windows"] == ["steps5-9", "steps101-105", "steps107-111"] and report["window"] != "steps101-105"
    folder = Path(outcome.status["path"])
    log = json.loads((folder / "steplogs/0.rank0.json").read_text())["log"]
    assert (log["spoiled_windows"], log["trials"]) == (["steps101-105"], [131])
    assert "for _ in range(200)" in (folder / "report.html").read_text()


POOL = f"""import multiprocessing, os, sys, time
{BUSY}
def threads(): return len(os.listdir("/proc/self/task"))
if __name__ == "__main__":
    time.sleep(1)
    if not os.fork():
        os._exit(threads())
    print(os.wait()[1] >> 8)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        pool.map(busy, [4])
"""


@pytest.mark.quiet
@pytest.mark.parametrize("imports", ["", "import jax; "], ids=["from outside", "by the probe"])
def test_a_python_without_torch_gets_its_lines_and_its_forks_notice_nothing(profiled, script, tmp_path, imports):
    (tmp_path / "jax.py").touch()
    outcome = profiled(script(imports + POOL, prelude=""), "armed", compare=False)
    assert (outcome.done.stdout, outcome.status["state"], outcome.ranks) == ("1\n", "complete", [(0, "skipped")])
    report = ask("report", "last")
    assert f"profagent: {report['headline']}" in outcome.done.stderr
    hottest = report["lines"][0]
    assert (hottest["function"], hottest["line"]) == ("busy", 5) and "job.py:5 in busy" in report["headline"]
    assert hottest["share"] > 0.4 and 2 < sum(each["seconds"] for each in report["lines"]) < 7


@pytest.mark.parametrize("release", [OLDEST, NEWEST])
def test_the_oldest_and_the_newest_python_get_their_lines(profiled, script, tmp_path, release):
    script("import time" + BUSY + "busy(2.5)", prelude="")
    profiled([python(release), "job.py"], "armed", compare=False)
    hottest = ask("report", "last")["lines"][0]
    assert (hottest["path"], hottest["line"]) == (str(tmp_path / "job.py"), 4)


def test_the_report_says_so_where_a_python_may_not_be_read_from_outside(script):
    """The kernel then answers as it does under Yama's ptrace_scope."""
    command = script("import ctypes, time" + BUSY + "ctypes.CDLL(None).prctl(4, 0, 0, 0, 0), busy(2.5)", prelude="")
    without_the_right = ["setpriv", "--bounding-set=-sys_ptrace"] if os.geteuid() == 0 else []
    subprocess.run([*without_the_right, BIN / "profagent", "run", "--profile=armed", "--", *command], check=True)
    report = ask("report", "last")
    assert not report["lines"] and any("this node forbids" in note for note in report["notes"])


@pytest.mark.quiet
def test_python_between_brief_calls_of_torch_keeps_its_line_and_the_job_its_switch_interval(profiled, script):
    body = (
        BUSY
        + """
seen, matrix, end = set(), torch.ones(300, 300), time.monotonic() + 5
while time.monotonic() < end:
    for _ in range(40):
        busy(0.0005)
        matrix[0] + 1
    matrix @ matrix
    seen.add(sys.getswitchinterval())
print(seen)
"""
    )
    assert profiled(script(body), "armed", compare=False).done.stdout == "{0.005}\n"
    assert sum(each["seconds"] for each in ask("report", "last")["lines"] if each["function"] == "busy") > 3


def test_a_suspended_job_and_an_idle_server_have_not_hung(script, site):
    site("timing: {stall: 2}")
    body = """
        def serve(requests):
            for _ in range(requests):
                model(torch.ones(4))
        model.register_forward_hook(lambda *_: time.sleep(0.02))
        serve(70), print(os.getpid(), flush=True), serve(100), time.sleep(5), os.kill(os.getpid(), 9)
        """
    with subprocess.Popen([BIN / "profagent", "run", "--profile=armed", *script(body)], stdout=subprocess.PIPE) as job:
        pid = int(job.stdout.readline())
        os.kill(pid, signal.SIGSTOP)
        try:
            folder = Path(until(lambda: ask("status")["runs"])[0]["path"])
            time.sleep(6)
            assert not (folder / "stacks").exists()
        finally:
            os.kill(pid, signal.SIGCONT)
    report = ask("report", "last")
    assert not {"hang", "pauses"} & {each["rule"] for each in report["findings"]}
    assert report["phases"]["suspended"] > 5 and not json.loads(next(folder.glob("stacks/*")).read_text())["stalled"]


@pytest.mark.parametrize(
    "loop",
    ["train(10)", "with torch.no_grad(): [model(torch.ones(4)) for _ in range(10)]"],
    ids=["training", "inference"],
)
def test_python_frames_have_their_modules_although_our_hook_is_on_as_the_window_opens(profiled, script, loop):
    (trace,) = profiled(script(loop), "torch,stack").traces
    modules = [
        each["name"] for each in read_trace(trace)["traceEvents"] if each.get("name", "").startswith("nn.Module")
    ]
    assert modules == ["nn.Module: Linear_0"] * 5


def test_libraries_outside_site_packages_are_not_the_user_s_code(profiled, script, tmp_path, monkeypatch):
    """As with a site's module: torch is a build in a folder of its own, and pip has installed with --target."""
    build, target = tmp_path / "build", tmp_path / "target"
    (target / "decoder-1.0.dist-info").mkdir(parents=True)
    (target / "decoder.py").write_text("import time" + BUSY)
    build.mkdir()
    (build / "torch").symlink_to(Path(importlib.util.find_spec("torch").origin).parent)
    monkeypatch.setenv("PYTHONPATH", f"{build}:{target}")
    command = script("""
        import decoder
        assert "/build/" in torch.__file__
        class Rows(torch.utils.data.Dataset):
            def __len__(self): return 40
            def __getitem__(self, index): return decoder.busy(0.04) or torch.ones(4)
        optimizer = train(1)
        for batch in torch.utils.data.DataLoader(Rows()):
            train(1, optimizer)
        model(torch.ones(5))
        """)
    profagent("run", "--profile", "armed", "--", *command, check=False)
    ending, slow = ask("report", "last")["findings"][:2]
    assert (ending["where"]["file"], ending["where"]["line"]) == ("job.py", line_of(command, "ones(5)"))
    assert slow["rule"] == "loader_starvation" and f"job.py:{line_of(command, 'decoder.busy')} in" in slow["message"]


def test_a_slow_start_up_is_not_taken_for_another_program(profiled, script):
    source = "busy(8)\nmodel = torch.nn.Linear(4, 4)\nfor _ in range(20): model(torch.ones(2, 4))\n"
    profiled(script(BUSY + source), "armed", compare=False)
    report = ask("report", "last")
    assert report["lines"][0]["function"] == "busy" and not any("Other Python" in each for each in report["notes"])


@pytest.mark.quiet
def test_a_call_that_keeps_the_gil_is_not_charged_to_the_line_after_it(profiled, script):
    command = script("""
        optimizer, numbers = train(1), [1] * 20_000_000
        for _ in range(50):
            sum(numbers)
            time.sleep(0.002)
            train(1, optimizer)
        """)
    profiled(command, compare=False)
    shares = {each["line"]: each["share"] for each in ask("report", "last")["lines"]}
    assert shares[line_of(command, "sum(numbers)")] > 4 * shares.get(line_of(command, "sleep(0.002)"), 0)


@pytest.mark.quiet
def test_a_loop_that_ends_in_a_test_has_that_line(profiled, script):
    command = script("""
        def unseen(items, seen=list(range(3000))):
            for item in items:
                if item in seen:
                    print("never")
        optimizer = train(1)
        for step in range(60):
            unseen(range(-1000, 0))
            train(1, optimizer)
        """)
    profiled(command, "armed", compare=False)
    finding = ask("report", "last")["findings"][0]
    assert finding["where"]["line"] == line_of(command, "if item in seen") and "a set" in finding["fix"]
