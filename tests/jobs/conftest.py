import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

import pytest

from support import BIN, ask, step_numbers, traces_in

PRELUDE = """
import gc; gc.set_threshold(10**6)  # torch loads a quarter faster.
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
    def write(body, prelude=PRELUDE, before=""):
        path = Path(tmp_path, "job.py")
        path.write_text(before + prelude + textwrap.dedent(body))
        return [sys.executable, str(path)]

    return write


PLAIN_RUNS = {}


def plain_run(command, options):
    """A script that several tests share runs unprofiled only once."""
    if not str(command[-1]).endswith("/job.py"):
        return subprocess.run(command, **options)
    key = command[0], Path(command[-1]).read_text()
    if key not in PLAIN_RUNS:
        PLAIN_RUNS[key] = subprocess.run(command, **options)
    return PLAIN_RUNS[key]


@pytest.fixture
def profiled(tmp_path):
    """Runs a command under `profagent run`. Unless told otherwise, stdout and the exit must match a plain run's."""

    def run(command, spec="torch", compare=True, **options):
        options = {"capture_output": True, "text": True, "timeout": 280, "cwd": tmp_path} | options
        plain = plain_run(command, options) if compare else None
        done = subprocess.run([BIN / "profagent", "run", "--profile", spec, "--", *command], **options)
        if plain:
            assert (done.returncode, done.stdout) == (plain.returncode, plain.stdout), done.stderr
        else:
            assert done.returncode == 0, done.stderr
        return Outcome(done, ask("status", "last"))

    return run
