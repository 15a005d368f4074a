"""The runs in a node's spool, as root knows them: by folder names, live links and its own records."""

import os
import re
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from .. import _layout
from .._errors import Failure
from .._files import names_in
from .._layout import NodeSpool
from .._spool.assignment import JobRecord

# With the owner in its name, a run can wait for its turn without being read.
_NAME = re.compile(r"[0-9]+\.(?P<uid>[0-9]+)\.[0-9a-f]+")


def make_roots_folder(path: Path, mode: int) -> None:
    """Refuses one that a user could have planted, or could swap for a link."""
    with suppress(FileExistsError):
        path.parent.mkdir(0o755, parents=True, exist_ok=True)
        path.mkdir()
        path.chmod(mode)
    for status in (path.lstat(), path.stat()):
        open_to_others = stat.S_ISDIR(status.st_mode) and status.st_mode & 0o022 and not status.st_mode & stat.S_ISVTX
        if status.st_uid != os.geteuid() or open_to_others:
            raise Failure(f"{path} must belong to root, and be writable by others only if it is sticky")


def of_record(root: str, record: JobRecord) -> NodeSpool:
    return NodeSpool(Path(root, f"{record.job}.{record.uid}.{record.token}"))


def listing(roots: Iterable[str]) -> Iterator[tuple[str, int]]:
    """Each run's path and owner. Text and not Path, which would intern every name."""
    for root in roots:
        with suppress(FileNotFoundError, NotADirectoryError), os.scandir(root) as entries:
            yield from ((each.path, int(name["uid"])) for each in entries if (name := _NAME.fullmatch(each.name)))


def running() -> set[str]:
    """The paths of the runs whose jobs have not ended."""
    paths = set()
    for name in names_in(_layout.RUNTIME):
        with suppress(OSError):  # Not a link, or removed just now.
            paths.add(os.readlink(f"{_layout.RUNTIME}/{name}"))
    return paths


def tmpdir_target(record: JobRecord) -> Path:
    """A node without scratch must still have the job's TMPDIR."""
    return Path(record.scratch, "tmp") if record.scratch else Path("/tmp")


def free(spool: NodeSpool, record: JobRecord | None) -> None:
    """Only empty folders and root's own files. The record goes last, so a kill at any point leaves a run to redo."""
    if record and record.tmpdir and _layout.points_at(Path(record.tmpdir), tmpdir_target(record)):
        os.unlink(record.tmpdir)
    for folder in filter(None, (record.scratch if record else "", str(spool.owned))):
        with suppress(FileNotFoundError):
            os.rmdir(folder)
    for file in (spool.epilog_wait, spool.exit_status, spool.record):
        file.unlink(missing_ok=True)
    spool.path.rmdir()
