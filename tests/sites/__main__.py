"""Runs the stages of `make test-sites`, or those named. PYTEST_ADDOPTS reaches each."""

import os
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from cluster import lab
from sites import guest
from support import ROOT, TOOLS

PYTEST = [sys.executable, "-m", "pytest"]


class CannotRun(Exception):
    pass


def in_guest():
    if missing := lab.why_not() or guest.why_not():
        raise CannotRun(missing)
    accelerator = guest.accelerator()
    print(f"QEMU runs with {accelerator}.", flush=True)
    with tempfile.TemporaryDirectory(prefix="profagent-wheel-") as folder:
        variables = {
            "PATH": lab.ENVIRONMENT["PATH"],
            "LANG": "C.UTF-8",
            "PYTEST_ADDOPTS": os.environ.get("PYTEST_ADDOPTS", ""),
            # Emulation is slow, so the guest loads no plugin and builds no wheel.
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
            "PROFAGENT_TEST_WHEEL": lab.build_wheel(Path(folder)),
            "PROFAGENT_TEST_PATIENCE": 2 if accelerator == "kvm" else 8,
        }
        tests = "tests/sites/in_guest"
        command = ["env", *(f"{name}={value}" for name, value in variables.items()), *PYTEST, "-v", "--durations=0"]
        command += [f"--confcutdir={tests}", tests]
        return guest.boot(f"cd {shlex.quote(str(ROOT))} && {shlex.join(command)}", accelerator, 3 * 3600)


def rare_set_ups():
    return subprocess.run([*PYTEST, "tests/sites"], cwd=ROOT).returncode


def other_roots():
    roots = sorted(root for root in TOOLS.glob("debian-*") if root.suffix != ".part")
    if missing := lab.why_not() or (not roots and "another Debian root, which `make tools` builds"):
        raise CannotRun(missing)
    statuses = [
        subprocess.run([*PYTEST, "tests/cluster"], cwd=ROOT, env=os.environ | {"PROFAGENT_TEST_ROOT": root}).returncode
        for root in map(str, roots)
    ]
    return any(statuses)


STAGES = {"guest": in_guest, "rare": rare_set_ups, "roots": other_roots}


def main(names):
    if unknown := set(names) - set(STAGES):
        return f"No stage is called {', '.join(unknown)}. There are: {', '.join(STAGES)}."
    outcomes = {}
    for name in names:
        began = time.monotonic()
        try:
            outcomes[name] = f"{'passed' if STAGES[name]() == 0 else 'FAILED'} in {time.monotonic() - began:.0f} s"
        except CannotRun as missing:
            outcomes[name] = f"NOT RUN: needs {missing}"
    for name, outcome in outcomes.items():
        print(f"{name}: {outcome}")
    return not all(outcome.startswith("passed") for outcome in outcomes.values())


sys.exit(main(sys.argv[1:] or list(STAGES)))
