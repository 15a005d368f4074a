"""Finds traces in the folders that the site lists to be watched. They are only ever read."""

import os
import stat
import time
from contextlib import suppress
from itertools import islice
from pathlib import Path

from .assignment import Record
from .prepare import VARIABLE
from .spool import Contents

SCAN_SECONDS = 15
SETTLED_SECONDS = 5


def folders(templates: list[str], record: Record, contents: Contents) -> list[Path]:
    """A template with a variable that the job lacks names no folder."""
    found = []
    for template in templates:
        if all(contents.variable(f"${name}") for name in VARIABLE.findall(template)):
            filled = template.replace("{job}", record.job).replace("{user}", record.user)
            found.append(Path(VARIABLE.sub(lambda name: contents.variable(f"${name[1]}"), filled)))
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
