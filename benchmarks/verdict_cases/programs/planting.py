"""What the programs share. Each is run as `PROGRAM.py [fixed]`, and prints how long its work took."""

import contextlib
import sys
import time

PLANTED = "fixed" not in sys.argv[1:]


@contextlib.contextmanager
def stopwatch():
    began = time.perf_counter()
    yield
    print(f"\n{time.perf_counter() - began:.2f} s", flush=True)
