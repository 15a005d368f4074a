"""The agent's account of itself, for `status`, `doctor` and Prometheus."""

import time
from pathlib import Path

from msgspec import Struct

from .. import _layout
from .._files import try_json, write_json, write_whole

SILENT_SECONDS = 45
_METRICS = (
    ("runs", "gauge", "Runs in this node's spool."),
    ("ended_runs", "gauge", "Runs that have ended and are not yet archived."),
    ("backlog_bytes", "gauge", "Bytes of traces that wait in the spool."),
    ("oldest_unshipped_seconds", "gauge", "Age of the oldest trace that waits in the spool."),
    ("shipped_bytes_total", "counter", "Bytes written to the archive since the agent started."),
    ("runs_total", "counter", "Runs archived since the agent started."),
    ("failures_total", "counter", "Failed tries to ship since the agent started."),
    ("heartbeat_timestamp_seconds", "gauge", "When the agent last wrote this file."),
)


class Health(Struct):
    version: str
    pid: int
    heartbeat_timestamp_seconds: float = 0
    runs: int = 0
    ended_runs: int = 0
    backlog_bytes: int = 0
    oldest_unshipped_seconds: float = 0
    shipped_bytes_total: int = 0
    runs_total: int = 0
    failures_total: int = 0
    failing_runs: int = 0

    @property
    def running(self) -> bool:
        return time.time() - self.heartbeat_timestamp_seconds < SILENT_SECONDS and Path(f"/proc/{self.pid}").exists()


def read() -> Health | None:
    return try_json(_layout.agent_health(), Health)


def publish(health: Health, metrics: str | None) -> None:
    health.heartbeat_timestamp_seconds = round(time.time(), 1)
    write_json(_layout.agent_health(), health, 0o644)
    if metrics:
        text = "".join(
            f"# HELP profagent_{name} {about}\n# TYPE profagent_{name} {kind}\n"
            f"profagent_{name} {getattr(health, name)}\n"
            for name, kind, about in _METRICS
        )
        write_whole(Path(metrics), text.encode(), 0o644)
