"""What a job pays, and what it gains from a fix."""

import os
import re
import subprocess
import sys
import time

from measure import medians, show, timed
from profagent._config import Limits
from profagent._layout import Spool
from profagent._request import parse
from profagent._spool import prepare
from support import ROOT, ask, profagent


def probe_environment(folder, spec):
    spool = Spool(folder / "spool")
    spool.path.mkdir()
    prepare.fill(spool, parse(spec), Limits())
    return os.environ | {"PYTHONPATH": str(spool.probe), "PROFAGENT_SPOOL": str(spool.path), "PROFAGENT_TASK": "0.0"}


def number_from(program, environment=None, *words):
    return float(subprocess.check_output([sys.executable, "-c", program, *words], env=environment).split()[-1])


def hooks(folder):
    os.environ["PROFAGENT_CONFIG"] = str(folder / "site.yaml")
    profagent("install", "--prefix", folder, "--python", "/would/fail/if/started")
    del os.environ["PROFAGENT_CONFIG"]
    (folder / "empty").write_text("#!/bin/sh\n")
    (folder / "empty").chmod(0o755)
    job = {"SLURM_JOB_ID": "1", "SLURMD_NODENAME": "n", "SLURM_JOB_COMMENT": "some other text"}
    scripts = folder / "empty", folder / "lib/profagent/prolog", folder / "lib/profagent/epilog"
    empty, *ours = medians(500, *(lambda script=script: timed([script], env=job)[0] for script in scripts))
    for name, seconds in zip(("prolog", "epilog"), ours, strict=True):
        show(
            f"{name} of a job that asked for nothing",
            f"{seconds / empty:.2f} empty shells of {empty * 1e3:.2f} ms",
            "3",
            seconds <= 3 * empty,
        )


def python_start(folder):
    environments = os.environ, probe_environment(folder, "armed")
    plain, ours = medians(
        5000, *(lambda env=env: timed([sys.executable, "-c", "pass"], env=env)[0] for env in environments)
    )
    show("5,000 short Pythons, armed", f"{ours / plain - 1:+.1%} on {plain * 1e3:.1f} ms", "10%", ours <= 1.1 * plain)


# Blocks with and without the probe's wrappers take turns in one process, since two processes differ by more than that.
# They are short, so that a pair sees the machine at one speed. All that the watcher thread does is charged to the steps.
STEP = """
import time, torch, statistics
weight = torch.zeros(1, requires_grad=True)
class Idle(torch.optim.Optimizer):
    def step(self): pass
optimizer = Idle([weight], {})
batches = iter(torch.utils.data.DataLoader(range(10**9), batch_size=None))
PAIRS, STEPS = 1000, 100
def block(step, fetch):
    began = time.thread_time()
    for _ in range(STEPS):
        fetch(batches); weight * 2; step(optimizer)
    return (time.thread_time() - began) / STEPS
def other_threads(): return time.process_time() - time.thread_time()
ours = Idle.step, torch.utils.data.dataloader._BaseDataLoaderIter.__next__
before = other_threads()
pairs = [(block(*(each.__wrapped__ for each in ours)), block(*ours)) for _ in range(PAIRS)]
time.sleep(1.1)  # The watcher folds the last steps into the log.
watcher = (other_threads() - before) / (PAIRS * STEPS)
print(statistics.median(plain for plain, _ in pairs), watcher + statistics.median(probed - plain for plain, probed in pairs))
"""


def step(folder):
    plain, added = map(
        float, subprocess.check_output([sys.executable, "-c", STEP], env=probe_environment(folder, "armed")).split()
    )
    show(
        "a step outside a window",
        f"+{added * 1e6:.1f} µs of CPU on an empty step of {plain * 1e6:.0f} µs",
        "10 µs",
        added <= 10e-6,
    )


WINDOW = """
import sys, time, torch
model = torch.nn.Sequential(*[torch.nn.Linear(8, 8) for _ in range(200)])
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for step in range(1, 10):
    if step == 5 and sys.argv[1:]:
        profile = torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU])
        profile.start()
    model(torch.ones(8)).sum().backward()
    began = time.perf_counter()
    optimizer.step()
if sys.argv[1:]:
    profile.stop()
    profile.export_chrome_trace(sys.argv[1])
print(time.perf_counter() - began)
"""


def window(folder):
    environment = probe_environment(folder, "torch")
    by_hand, ours = medians(
        7, lambda: number_from(WINDOW, None, str(folder / "t.json")), lambda: number_from(WINDOW, environment)
    )
    show(
        "closing a window",
        f"{ours / by_hand:.2f} times a hand-written profiler's {by_hand * 1e3:.0f} ms",
        "1.2",
        ours <= 1.2 * by_hand,
    )


# Each prints its peak memory and its longest stall.
HUGE = """
import resource, sys, time, torch
cell, x = torch.nn.LSTMCell(8, 8), torch.zeros(8)
stall, last = 0, time.perf_counter()
def lap():
    global stall, last
    stall, last = max(stall, time.perf_counter() - last), time.perf_counter()
if sys.argv[1] == "steps":
    optimizer = torch.optim.SGD(cell.parameters(), lr=0.01)
    for _ in range(7):
        state, last = None, time.perf_counter()
        for _ in range(int(sys.argv[2])):
            state = cell(torch.ones(2, 8), state)
            lap()
        state[0].sum().backward()
        optimizer.step()
        lap()
else:
    del cell
    for _ in range(2_000_000):
        x = (x * 0.9 + 1).clamp(0, 5)
        lap()
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6, stall)
"""


def window_cost(folder):
    cases = [("torch", "steps", "300"), ("torch", "steps", "4000"), ("seconds=10", "no steps")]
    cases += [(detail, "steps", "300") for detail in ("shapes", "memory", "stack")]
    for number, (spec, *words) in enumerate(cases):
        (folder / str(number)).mkdir()
        (plain, usual), (peak, stall) = (
            map(float, subprocess.check_output([sys.executable, "-c", HUGE, *words], env=environment).split())
            for environment in (None, probe_environment(folder / str(number), spec))
        )
        figures = f"+{peak - plain:.0f} MB on {plain:.0f} MB, a stall of {stall - usual:+.1f} s"
        show(
            f"a window under {spec}, {' of '.join(words)}",
            figures,
            "300 MB, 5 s",
            peak - plain <= 300 and stall - usual <= 5,
        )


LONG_JOB = """
import time, torch
model = torch.nn.Sequential(*[torch.nn.Linear(64, 64) for _ in range(20)])
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
began = time.perf_counter()
for batch in torch.utils.data.DataLoader(torch.randn(2000, 8, 64), batch_size=None):
    optimizer.zero_grad()
    model(batch).sum().backward()
    optimizer.step()
    time.sleep(0.047)  # Stands for the device; unlike compute on a shared machine, it does not drift.
print(time.perf_counter() - began)
"""


def long_job(folder):
    """All run at once, so they see the same machine."""
    job = [sys.executable, "-c", LONG_JOB]
    commands = job, *(["profagent", "run", "--profile", spec, *job] for spec in ("torch", "armed"))
    jobs = [subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) for command in commands]
    plain, *ours = (float(job.communicate()[0]) for job in jobs)
    for spec, seconds, target in zip(("torch", "armed"), ours, (0.01, 0.005), strict=True):
        figures = f"{seconds / plain - 1:+.2%} on {plain:.1f} s"
        show(f"2,000 steps of 50 ms under {spec}", figures, f"{target:.1%}", seconds <= (1 + target) * plain)


PYTHON_LOOP = """
import sys, time, torch
model = torch.nn.Sequential(*[torch.nn.Linear(8, 8) for _ in range(4)])
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
def work(depth):
    return work(depth - 1) if depth else sum(number * number % 7 for number in range(2_000_000))
def other_threads(): return time.process_time() - time.thread_time()
def waited(): return int(open("/proc/thread-self/schedstat").read().split()[1]) / 1e9
began, cpu, queued, others, steps = time.perf_counter(), time.thread_time(), waited(), other_threads(), 0
while time.perf_counter() - began < 40:
    work(30)
    model(torch.ones(8)).sum().backward()
    optimizer.step()
wall = time.perf_counter() - began
print((wall - (time.thread_time() - cpu) - (waited() - queued)) / wall, (other_threads() - others) / wall)
"""


def python_loop(folder):
    """The share of its time in which a loop that never releases the GIL is held up."""
    plain = float(subprocess.check_output([sys.executable, "-c", PYTHON_LOOP]).split()[0])
    for spec, target in (("armed", 0.005), ("torch", 0.01)):
        (folder / spec).mkdir()
        output = subprocess.check_output(
            [sys.executable, "-c", PYTHON_LOOP], env=probe_environment(folder / spec, spec)
        )
        held, threads = map(float, output.split())
        figures = f"held up for {held - plain:.2%} more of its time; the probe's threads use {threads:.2%} of a core"
        show(f"a Python-heavy loop under {spec}", figures, f"{target:.1%}", held - plain <= target)


def py_spy(folder):
    """The other way to sample, at the same rate."""
    with subprocess.Popen([sys.executable, "-c", PYTHON_LOOP], stdout=subprocess.DEVNULL) as job:
        time.sleep(6)
        record = ["py-spy", "record", "--nonblocking", "-r", "33", "-d", "25", "-f", "raw", "-o", folder / "out"]
        spy = subprocess.Popen([*record, "--pid", str(job.pid)], stdout=subprocess.DEVNULL)
        usage = os.wait4(spy.pid, 0)[2]
        job.terminate()
    print(
        f"     py-spy, for each process: {(usage.ru_utime + usage.ru_stime) / 25:.2%} of a core, {usage.ru_maxrss >> 10} MB"
    )


CALL = """
import statistics, time, torch
model, row = torch.nn.Sequential(*[torch.nn.Linear(8, 8) for _ in range(20)]), torch.ones(8)
ours = torch.nn.Module.__call__
def block(call):
    torch.nn.Module.__call__, began = call, time.thread_time()
    for _ in range(50):
        model(row)
    return (time.thread_time() - began) / 50
with torch.no_grad():
    pairs = [(block(ours.__wrapped__), block(ours)) for _ in range(400)]
print(statistics.median(plain for plain, _ in pairs), statistics.median(probed - plain for plain, probed in pairs))
"""


def inference(folder):
    output = subprocess.check_output([sys.executable, "-c", CALL], env=probe_environment(folder, "armed"))
    plain, added = map(float, output.split())
    print(f"     a call of a model of 21 modules: +{added * 1e6:.1f} µs on {plain * 1e6:.0f} µs")


def fixes(folder):
    for plant in ("slow-loader", "slow-rank", "long-checkpoint"):
        command = [
            "torchrun",
            "--standalone",
            "--nproc-per-node=2",
            ROOT / "examples/train.py",
            f"--plant={plant}",
            "--steps=42",
        ]
        profagent("run", "--", *command)
        report = ask("report", "last")
        said = report["findings"][0]["lost_share"] * report["time"]["seconds"]
        outputs = (
            subprocess.run([*command, *more], capture_output=True, text=True).stdout for more in ([], ["--fixed"])
        )
        before, after = (float(re.search(r"in ([\d.]+) s", output)[1]) for output in outputs)
        saved = before - after
        show(
            f"fixing {plant}",
            f"said up to {said:.1f} s, saved {saved:.1f} s: {saved / said:.2f}",
            "about 1",
            0.75 <= saved / said <= 1.25,
        )


BENCHMARKS = hooks, python_start, step, window, window_cost, long_job, python_loop, py_spy, inference, fixes
