"""Whose a folder in the archive is. Any user can write any name into a file, so only the folder's owner counts."""

import os
import stat
from functools import cache
from pathlib import Path

from .. import _layout
from .._files import status_of_a_new_file


@cache
def _owner_of_our_files(writable: Path) -> int | None:
    status = status_of_a_new_file(writable)
    return status and status.st_uid


def is_ours(folder: Path, beside: Path) -> bool:
    """Some servers give every file one owner. A file that we make in the folder `beside` shows which."""
    try:
        status = folder.lstat()
    except OSError:
        return False
    return stat.S_ISDIR(status.st_mode) and (
        status.st_uid == os.geteuid() or status.st_uid == _owner_of_our_files(beside)
    )


def says_nothing(uid: int, beside: Path) -> bool:
    """Whether this owner is no user's own: root, as after a restore, or the one that the server gives to all."""
    return uid == 0 or (uid != os.geteuid() and uid == _owner_of_our_files(beside))


def user_of(run: Path, named: str) -> str:
    """The user of a run whose files say that it is `named`'s."""
    uid = run.stat().st_uid
    owner = _layout.user_name(uid)
    return named if named == owner or says_nothing(uid, run.parent.parent.parent) else owner
