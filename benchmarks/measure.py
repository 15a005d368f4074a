import os
import subprocess
import time
from statistics import median


def timed(command, **options):
    """Wall seconds, and the peak MB of the largest process."""
    began = time.perf_counter()
    child = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, **options)
    _, status, usage = os.wait4(child.pid, 0)
    child.returncode = status
    assert status == 0, command
    return time.perf_counter() - began, usage.ru_maxrss * 1024 / 1e6


def medians(times, *measures):
    """In turns, so that a drift of the machine falls on all alike."""
    rounds = [[measure() for measure in measures] for _ in range(times)]
    return [median(column) for column in zip(*rounds, strict=True)]


def show(name, figures, target, met):
    print(f"{'met ' if met else 'MISS'} {name}: {figures} (target: {target})", flush=True)
