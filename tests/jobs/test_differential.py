"""Ordinary programs end the same, print the same and write the same, however they are profiled."""

import hashlib
import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import pytest

from support import BIN, ROOT, profagent, traces_in

pytestmark = pytest.mark.slow

PROGRAMS = ROOT / "tests/programs"
SPECS = {"plain": None, "armed": "armed", "default": "torch", "often": "skip=1,steps=2,repeat=10"}


class Case(NamedTuple):
    command: list
    exit_status: int
    least_traces: int  # Shows that windows were really open meanwhile.
    profiled_ways: tuple = ("default", "often")


# The slowest take only one of the profiled ways.
CASES = {
    "frameworks": Case([sys.executable, PROGRAMS / "frameworks.py"], 0, 4, ("often",)),
    "ddp": Case([BIN / "torchrun", "--standalone", "--nproc-per-node=2", PROGRAMS / "ddp.py"], 0, 2, ("default",)),
    "copies": Case([sys.executable, PROGRAMS / "copies.py"], 3, 5, ("default",)),
    "signals": Case([sys.executable, PROGRAMS / "signals.py", "1", "1"], -signal.SIGTERM, 15),
}


def files_in(folder):
    """Frameworks put times and paths into their checkpoints, so of those only the names count."""
    files = {str(path.relative_to(folder)): path for path in folder.rglob("*") if path.is_file()}
    return {
        name: None if name.startswith("checkpoints/") else hashlib.sha256(path.read_bytes()).hexdigest()
        for name, path in files.items()
    }


def run(command, spec, folder):
    (folder / "work").mkdir(parents=True)
    wrapper = [BIN / "profagent", "run", "--profile", spec, "--"] if spec else []
    variables = os.environ | {"PROFAGENT_ARCHIVE": str(folder / "archive"), "PYTHONHASHSEED": "0"}
    options = {"cwd": folder / "work", "env": variables, "capture_output": True, "text": True, "timeout": 500}
    done = subprocess.run([*wrapper, *command], **options)
    return {
        "exit": done.returncode,
        "stdout": done.stdout.splitlines(),
        "files": files_in(folder / "work"),
        "stderr": done.stderr,
        "run": spec and json.loads(profagent("status", "last", "--json", env=variables).stdout)["path"],
    }


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_a_program_does_the_same_plain_armed_and_profiled(case, tmp_path):
    ways = ("plain", "armed", *case.profiled_ways)
    with ThreadPoolExecutor(len(ways)) as pool:
        running = {way: pool.submit(run, case.command, SPECS[way], tmp_path / way) for way in ways}
    outcomes = {way: future.result() for way, future in running.items()}
    plain = outcomes.pop("plain")
    assert plain["exit"] == case.exit_status and plain["stdout"], plain["stderr"]
    for way, outcome in outcomes.items():
        for aspect in ("stdout", "exit", "files"):
            assert outcome[aspect] == plain[aspect], f"{way}: {aspect} differs\n{outcome['stderr']}"
    for way in case.profiled_ways:
        assert len(traces_in(outcomes[way]["run"])) >= case.least_traces, way
