import os
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

import pytest

from support import BIN, QUICK_TORCH, SCRIPTS, TOOLS, ask, need, step_numbers, traces_in

OLDEST, NEWEST = "3.7", "3.14"  # As in scripts/setup-tests.sh.
PRELUDE = """
import os, sys, time, torch
torch.manual_seed(0)
model = torch.nn.Linear(4, 4)
def train(steps, optimizer=None, model=model):
    optimizer = optimizer or torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(steps):
        optimizer.zero_grad()
        loss = model(torch.randn(2, 4)).square().mean()
        loss.backward()
        optimizer.step()
    print(f"{loss.item():.6f}", flush=True)
    return optimizer
"""


def python(release):
    path = TOOLS / f"python-{release}/bin/python"
    need(path.exists(), f"Python {release}")
    return path


@dataclass
class Outcome:
    done: subprocess.CompletedProcess
    status: dict

    @property
    def ranks(self):
        return [(rank["rank"], rank["state"]) for rank in self.status["ranks"]]

    @property
    def reason(self):
        return self.status["ranks"][0]["reason"]

    @property
    def traces(self):
        return traces_in(self.status["path"])

    @property
    def steps(self):
        return [step_numbers(path) for path in self.traces]


@pytest.fixture
def script(tmp_path):
    def write(body, prelude=PRELUDE, before="", compiler=False):
        path = Path(tmp_path, "job.py")
        path.write_text(before + ("" if compiler or not prelude else QUICK_TORCH) + prelude + textwrap.dedent(body))
        return [sys.executable, str(path)]

    return write


@pytest.fixture(scope="session")
def plain_run():
    """Gives a command's exit status and stdout without profagent."""
    environment = os.environ | {"PYTHONPATH": str(SCRIPTS), "OMP_NUM_THREADS": "1"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        [sys.executable, Path(__file__).with_name("plain_runner.py")], env=environment, **pipes
    ) as runner:

        def run(command, options):
            script = Path(command[-1])
            if len(command) != 2 or script.name != "job.py" or not script.read_text().startswith(QUICK_TORCH):
                done = subprocess.run(command, **options)
                return done.returncode, done.stdout
            print(script, file=runner.stdin, flush=True)
            return int(runner.stdout.readline()), script.with_name("plain.out").read_text()

        yield run


@pytest.fixture
def profiled(tmp_path, plain_run):
    """Runs a command under `profagent run`. Unless told otherwise, stdout and the exit must match a plain run's."""

    def run(command, spec="torch", compare=True, **options):
        options = {"capture_output": True, "text": True, "timeout": 280, "cwd": tmp_path} | options
        plain = plain_run(command, options) if compare else None
        done = subprocess.run([BIN / "profagent", "run", "--profile", spec, "--", *command], **options)
        if plain:
            assert (done.returncode, done.stdout) == plain, done.stderr
        else:
            assert done.returncode == 0, done.stderr
        return Outcome(done, ask("status", "last"))

    return run
