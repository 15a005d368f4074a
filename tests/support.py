"""What tests of every kind share."""

import gzip
import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

ROOT = Path(__file__).resolve().parent.parent
TOOLS = ROOT / ".tools"
SCRIPTS = ROOT / "tests/scripts"
QUICK_TORCH = f"import sys; sys.path.append({str(SCRIPTS)!r}); import quick_torch\n"
STAND_INS = ROOT / "tests/stand_ins"
BIN = Path(sys.executable).parent
PUBLIC_TRACES = Path(os.environ.get("PROFAGENT_PUBLIC_TRACES") or ROOT.parent / "shared/traces")


def need(present, what):
    """In CI a missing program is a failure, so that no suite passes by skipping."""
    if not present:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"needs {what}")
    return present


def public(name):
    need((PUBLIC_TRACES / name).exists(), f"the public traces in {PUBLIC_TRACES}")
    return PUBLIC_TRACES / name


def nsys():
    return need(next(TOOLS.glob("nsys/*/host/target-linux-*/nsys"), None) or shutil.which("nsys"), "nsys")


def promtool():
    return need(next(TOOLS.glob("promtool/usr/bin/promtool"), None) or shutil.which("promtool"), "promtool")


def profagent(*words, check=True, **options):
    done = subprocess.run([BIN / "profagent", *map(str, words)], capture_output=True, text=True, timeout=300, **options)
    assert "Traceback" not in done.stderr or words[0] == "run", done.stderr
    assert not check or done.returncode == 0, done.stderr
    return done


def ask(*words):
    return json.loads(profagent(*words, "--json").stdout)


def until(condition, seconds=90, what=""):
    deadline = time.monotonic() + seconds
    while True:
        began = time.monotonic()
        with suppress(psutil.NoSuchProcess):  # One ended while we looked, so look again.
            if result := condition():
                return result
        assert began < deadline, f"waited in vain for {what or condition}"
        time.sleep(min(0.1 + 3 * (time.monotonic() - began), 1))  # Asking must not take the CPU from the job.


def read_trace(path):
    return json.loads(gzip.decompress(Path(path).read_bytes()))


def step_numbers(path):
    names = [event.get("name", "") for event in read_trace(path)["traceEvents"]]
    return sorted({int(name.partition("#")[2]) for name in names if name.startswith("ProfilerStep#")})


def traces_in(folder):
    return sorted(Path(folder).glob("step-*/*/*"))


def build_nvml(folder):
    Path(folder).mkdir(exist_ok=True)
    subprocess.run(["cc", "-shared", "-fPIC", "-o", f"{folder}/libnvidia-ml.so.1", STAND_INS / "nvml.c"], check=True)
    return str(folder)
