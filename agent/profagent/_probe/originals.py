"""Python's threads, clocks and files as they were when it started.

A job may mock them, as a test suite does, and the probe must neither use up the mock's answers nor believe them. Or
gevent may replace them, while torch's profiler and the probe's watcher still need the system's own threads.
"""

import json
from types import SimpleNamespace
from typing import TYPE_CHECKING

from . import AT_START

__all__ = ["json", "open", "os", "thread", "time"]

if TYPE_CHECKING:
    import _thread as thread
    import os
    import time
    from builtins import open  # noqa: UP029
else:
    os, thread, time = (SimpleNamespace(**AT_START[name]) for name in ("os", "_thread", "time"))
    os.path = SimpleNamespace(**AT_START["posixpath"])
    open = AT_START["builtins"]["open"]
    json = SimpleNamespace(**vars(json))
