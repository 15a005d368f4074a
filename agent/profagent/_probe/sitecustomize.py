"""Starts the probe, then runs the sitecustomize that this one hides. A run's spool holds it beside the probe."""

import os
import sys


def _run_hidden_module() -> None:
    here = os.path.dirname(__file__)
    path = sys.path[:]
    ours = sys.modules.pop(__name__)
    sys.path[:] = [entry for entry in path if os.path.abspath(entry) != here]
    try:
        __import__(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, ours)
        sys.path.insert(0, here)


if __name__ == "sitecustomize":
    try:
        __import__("_profagent_probe").start()
    except Exception:
        pass
    _run_hidden_module()
