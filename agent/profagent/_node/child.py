"""Root's end of one collector. The child is the user's, so what it says is only ever counted or logged as text."""

import logging
import os
import signal
import time
from contextlib import suppress

import msgspec

from .._config import Site
from .._layout import NodeSpool
from .._spool.assignment import Assignment, JobRecord, Progress
from .._text import plain
from .health import Health
from .owner import Owner

log = logging.getLogger("profagent")

SILENT_SECONDS = 120
MAX_LINES_PER_READ = 200
MAX_LOGGED_LINES = 50


class Child:
    def __init__(self, spool: NodeSpool, record: JobRecord, site: Site, progress: Progress) -> None:
        self.spool, self.record, self.progress = spool, record, progress
        if not spool.owned.exists():  # An earlier agent was killed while it freed the run.
            spool.owned.mkdir(0o700)
            os.chown(spool.owned, record.uid, record.gid)
        self.process = Owner.of_job(record).start("collect", Assignment(record, site, str(spool.owned)))
        assert self.process.stdout
        self.output = self.process.stdout
        os.set_blocking(self.output.fileno(), False)
        self.heard, self.logged = time.monotonic(), 0

    def read_progress(self, health: Health) -> bool:
        """False once the child has closed its end."""
        try:
            data = os.read(self.output.fileno(), 1 << 16)
        except BlockingIOError:
            return True
        for line in data.splitlines()[:MAX_LINES_PER_READ]:
            try:
                self.progress = msgspec.json.decode(line, type=Progress)
                self.heard, text = time.monotonic(), self.progress.trouble
                health.shipped_bytes_total += self.progress.shipped_bytes
                health.failures_total += bool(text)
            except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
                text = line.decode(errors="replace")
            if text and self.logged < MAX_LOGGED_LINES:
                self.logged += 1
                log.warning("job %s: %s", self.record.job, plain(text[:500]))
        return bool(data)

    def kill_if_silent(self) -> None:
        """It stays the run's child until it dies, so a hung file system gathers no pile of them."""
        if time.monotonic() - self.heard > SILENT_SECONDS:
            log.warning("job %s: its collector is silent, perhaps on a hung archive; killing it", self.record.job)
            self.heard = time.monotonic()
            self.kill()

    def kill(self) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
