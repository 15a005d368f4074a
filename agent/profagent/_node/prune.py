"""Applies retention to each user's folder with that user's ids, so it works under root squash."""

import os
import pwd
import subprocess

import msgspec

from .._archive import homes
from .._archive.retention import Removal
from .._config import Retention
from .owner import Owner

HOME_SECONDS = 3600


def prune(archives: list[str], policy: Retention, dry_run: bool) -> tuple[list[Removal], list[str]]:
    removals: list[Removal] = []
    problems = []
    for home in (
        home for archive in archives for home in (homes.all_homes if os.geteuid() == 0 else homes.own_homes)(archive)
    ):
        status = home.lstat()
        try:
            user = pwd.getpwuid(status.st_uid)
            owner = Owner(user.pw_name, user.pw_uid, user.pw_gid, os.getgrouplist(user.pw_name, user.pw_gid))
        except KeyError:  # The account is gone, and its runs still age.
            owner = Owner(str(status.st_uid), status.st_uid, 65534, [])
        child = owner.start("prune", (str(home), policy, dry_run))
        answer = b""
        try:
            answer = child.communicate(timeout=HOME_SECONDS)[0]
            removals += msgspec.json.decode(answer, type=list[Removal])
        except (msgspec.DecodeError, subprocess.TimeoutExpired):
            child.kill()
            problems.append(f"{home}: " + (answer.decode(errors="replace").strip().rpartition("\n")[2] or "no answer"))
    return removals, problems
