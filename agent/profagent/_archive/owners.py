"""Whose a folder in the archive is. Any user can write any name into a file, so only the folder's owner counts."""

import os
import stat
from functools import cache
from pathlib import Path

from .. import _layout
from .._files import status_of_a_new_file


@cache
def _owner_of_our_files(folder: Path) -> int | None:
    """Tried inside the folder: under a sticky parent, a user could not remove a file that got another owner.

    Root can, and stays out of folders that may be a user's.
    """
    status = status_of_a_new_file(folder if os.geteuid() else folder.parent)
    return status and status.st_uid


def is_ours(folder: Path) -> bool:
    """Some servers give every file one owner. A file that we make shows which."""
    try:
        status = folder.lstat()
    except OSError:
        return False
    return stat.S_ISDIR(status.st_mode) and (
        status.st_uid == os.geteuid() or status.st_uid == _owner_of_our_files(folder)
    )


def _says_nothing(uid: int, home: Path) -> bool:
    """Whether this owner is no user's own: root, as after a restore, or the one that the server gives to all."""
    return uid == 0 or (uid != os.geteuid() and uid == _owner_of_our_files(home))


def user_of(run: Path, named: str) -> str:
    """The user of a run whose files say that it is `named`'s."""
    uid = run.stat().st_uid
    owner = _layout.user_name(uid)
    return named if named == owner or _says_nothing(uid, run.parent.parent) else owner
