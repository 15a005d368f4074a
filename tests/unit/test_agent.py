"""Root's side of a collector, which runs as the user and so may say anything."""

import subprocess
import sys

import pytest

from profagent._config import Site
from profagent._layout import NodeSpool
from profagent._node.child import MAX_LOGGED_LINES, Child
from profagent._node.health import Health
from profagent._node.owner import Owner
from profagent._spool.assignment import JobRecord, Progress


@pytest.mark.parametrize(
    "line",
    [
        """'{"x": ' + '[' * 50_000""",
        """'{"shipped_bytes": %s}' % ('9' * 4000)""",
        """'{"backlog_bytes": -5, "oldest": 1e300}'""",
        """'{"trouble": "%s"}' % ('x' * 50_000)""",
        """'\\x1b[2J\\n' * 5000""",
    ],
    ids=["deep", "huge number", "out of range", "long", "many"],
)
def test_what_is_not_progress_is_only_logged_briefly_and_as_text(tmp_path, monkeypatch, caplog, line):
    program = f"""print('{{"shipped_bytes": 7}}'); print({line})"""
    monkeypatch.setattr(
        Owner, "start", lambda *_: subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE)
    )
    spool, health = NodeSpool(tmp_path), Health("0", 0)
    spool.owned.mkdir()
    record = JobRecord(
        cluster="c", job="1", attempt=0, node="n", part="n", token="t", started=1, user="u", uid=0, gid=0
    )
    child = Child(spool, record, Site("", "", ""), Progress())
    with child.process:
        child.process.wait()
        while child.read_progress(health):
            pass
    assert (child.progress, health.shipped_bytes_total) == (Progress(shipped_bytes=7), 7)
    assert 0 < len(caplog.messages) <= MAX_LOGGED_LINES
    assert all(len(message) < 600 and message.isprintable() for message in caplog.messages)
