"""Has a collector give way to the job, with which it may share its cores."""

import os
from contextlib import suppress
from pathlib import Path

NICE = 10


def lower() -> None:
    """For the leader of a session. Linux may share cores out by session first, and only then by process."""
    os.nice(NICE)
    with suppress(OSError):
        Path("/proc/self/autogroup").write_text(str(NICE))
