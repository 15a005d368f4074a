"""Fills this job's own spool with what no probe would write."""

import gzip
import json
import os
import sys
from pathlib import Path

spool = Path(os.environ["PROFAGENT_SPOOL"])
folder = spool / "processes/0-0"
folder.mkdir()
if sys.argv[1] == "links":
    (folder / "symlink.json").symlink_to("/srv/local/roots/file")
    os.link("/srv/local/open", folder / "hardlink.json")
    (folder / "folder.json").mkdir()
    for fifo in ("processes/0-0/fifo.json", "processes/0-0/alive", "tasks/9.0", "wraps/fifo"):
        os.mkfifo(spool / fifo)
    (spool / "processes/link").symlink_to("/srv/local/roots")
else:
    events = b'{"ph": "X", "cat": "none", "name": "' + b"a" * 5000 + b'"},'
    (folder / "bomb.json").write_bytes(gzip.compress(b'{"traceEvents": [') + gzip.compress(events * 4000) * 200)
    (folder / "deep.json").write_text('{"traceEvents": [{"ph": "X", "args": {"a": ' + "[" * 10**6)
    seen = os.open(spool / "seen", os.O_DIRECTORY)
    for number in range(200_000):
        os.mknod(str(number), dir_fd=seen)
    os.chdir(os.environ["JOBSCRATCH"])
    for _ in range(3000):
        os.mkdir("deep")
        os.chdir("deep")
names = [path.stem for path in folder.glob("*.json")]
windows = [{"name": name, "kind": "planned", "opened": 1, "closed": "steps"} for name in names]
state = {"pid": 1, "task": "batch.0", "started": 1, "updated": 1, "windows": windows, "ended": "exit"}
(folder / "state.json").write_text(json.dumps(state))
