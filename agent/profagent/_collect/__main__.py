"""The child that root starts with an owner's ids. Its orders come on stdin, and its progress goes to stdout."""

import fcntl
import os
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import msgspec

from .. import _layout
from .._config import Retention
from .._spool.assignment import MAX_TROUBLE, ArchiveTrial, Assignment, Progress

POLL_SECONDS = 0.1


def _tell(progress: Progress) -> None:
    progress.trouble = progress.trouble[:MAX_TROUBLE]
    try:
        os.write(1, msgspec.json.encode(progress) + b"\n")
    except BrokenPipeError:
        os.killpg(0, 9)  # The agent is gone. The next one starts a collector of its own.


def _collect(assignment: Assignment) -> None:
    import psutil

    from . import priority
    from .collector import collect

    live_link = _layout.live_link(assignment.record.job, assignment.record.node)

    def wait_for_end(seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while _layout.points_at(live_link, Path(assignment.spool).parent):
            if time.monotonic() >= deadline:
                return False
            time.sleep(POLL_SECONDS)
        return True

    priority.lower()
    psutil.Process().ionice(psutil.IOPRIO_CLASS_BE, 7)
    Path("/proc/self/oom_score_adj").write_text("1000")  # When memory runs out, we go before any job.
    os.chmod(assignment.spool, 0o700)  # The job may have closed it.
    fcntl.flock(os.open(assignment.spool, os.O_RDONLY), fcntl.LOCK_EX)
    try:
        collect(assignment, wait_for_end, _tell)
    except OSError:
        sys.exit(1)


def _try_archive(archive: str, user: str) -> ArchiveTrial:
    from .._archive import homes

    home = homes.make_home(archive, user)
    with tempfile.TemporaryFile(dir=home) as file:
        status = os.fstat(file.fileno())
    trial = ArchiveTrial(time.time() - status.st_mtime, status.st_uid == os.geteuid())
    with suppress(OSError):  # It holds runs, or the server gave it an owner whose folders we may not remove.
        home.rmdir()
    return trial


def main() -> None:
    orders = sys.stdin.buffer.read()
    if sys.argv[1] == "prepare":
        from .._spool.prepare import for_hooks

        for_hooks(msgspec.json.decode(orders, type=Assignment))
    elif sys.argv[1] == "prune":
        from .._archive.retention import prune

        home, policy, dry_run = msgspec.json.decode(orders, type=tuple[str, Retention, bool])
        sys.stdout.buffer.write(msgspec.json.encode(prune(Path(home), policy, dry_run)))
    elif sys.argv[1] == "try-archive":
        trial = _try_archive(*msgspec.json.decode(orders, type=tuple[str, str]))
        sys.stdout.buffer.write(msgspec.json.encode(trial))
    else:
        _collect(msgspec.json.decode(orders, type=Assignment))


if __name__ == "__main__":
    main()
