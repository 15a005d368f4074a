"""Finds traces in the folders that the site lists to be watched. They are only ever read."""

import os
import stat
import time
from contextlib import suppress
from itertools import islice
from pathlib import Path

from .._spool.assignment import JobRecord
from .._spool.contents import SpoolContents
from .._spool.prepare import VARIABLE

SCAN_SECONDS = 15
SETTLED_SECONDS = 5


def folders(templates: list[str], record: JobRecord, contents: SpoolContents) -> list[Path]:
    """A template with a variable that the job lacks names no folder."""
    found = []
    values = {name: value for note in reversed(contents.notes) for name, value in note.watched.items() if value}
    for template in templates:
        if set(VARIABLE.findall(template)) <= set(values):
            filled = template.replace("{job}", record.job).replace("{user}", record.user)
            found.append(Path(VARIABLE.sub(lambda name: values[name[1]], filled)))
    return [folder for folder in found if folder.is_absolute()]


def new_traces(folder: Path, since: float, over: bool, most: int) -> list[tuple[Path, os.stat_result]]:
    found = []
    paths = (Path(parent, name) for parent, _, names in os.walk(folder) for name in names)
    for path in islice(paths, most):
        if path.name.endswith((".json", ".json.gz")):
            with suppress(OSError):
                status = path.lstat()
                settled = over or time.time() - status.st_mtime > SETTLED_SECONDS
                if (
                    stat.S_ISREG(status.st_mode)
                    and status.st_uid == os.geteuid()
                    and status.st_mtime >= since - 1
                    and settled
                ):
                    found.append((path, status))
    return sorted(found, key=lambda each: (each[1].st_mtime, each[0]))
