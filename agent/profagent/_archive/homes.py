"""Each user's folder in the archive, and the runs in it."""

import glob
import os
import re
import stat
from collections.abc import Iterator
from contextlib import suppress
from itertools import count
from pathlib import Path

from .. import _config, _layout
from .._errors import NoSuchRun
from .._files import names_in
from .._layout import RunFolder

MAX_SQUATTERS = 100_000
_RUN = re.compile(r"(?P<job>[\w+-]+)\.(?P<attempt>\d+)(~\d+)?")


def _template(archive: str) -> str:
    return archive if "{user}" in archive else archive + "/{user}"


def _is_own_folder(path: Path, uid: int) -> bool:
    try:
        status = path.lstat()
    except OSError:
        return False
    return stat.S_ISDIR(status.st_mode) and status.st_uid == uid


def make_home(archive: str, user: str) -> Path:
    """Where someone else took the name first, the next of NAME~2, NAME~3... serves; all nodes find the same one."""
    plain = Path(_template(archive).replace("{user}", user))
    for number in range(1, MAX_SQUATTERS):
        home = plain if number == 1 else plain.with_name(f"{plain.name}~{number}")
        with suppress(FileExistsError):
            home.mkdir(0o750 if _shares_with_a_group(home.parent) else 0o700)
        if _is_own_folder(home, os.geteuid()):
            return home
    raise FileExistsError(f"other users own {plain} and all names after it")


def _shares_with_a_group(folder: Path) -> bool:
    """Otherwise the group would be the user's primary one, which on many clusters is everybody."""
    with suppress(OSError):
        return bool(folder.stat().st_mode & stat.S_ISGID or os.getxattr(folder, "system.posix_acl_default"))
    return False


def archives() -> list[str]:
    """Where user commands look. The first is where `run` writes, if it can."""
    if override := os.environ.get("PROFAGENT_ARCHIVE"):
        return [os.path.abspath(override)]
    site = _config.load_if_present()
    return [*([site.archive] if site else []), str(_layout.data_home())]


def own_homes(archive: str) -> list[Path]:
    uid = os.geteuid()
    plain = _template(archive).replace("{user}", _layout.user_name(uid))
    candidates = [plain, *sorted(glob.glob(glob.escape(plain) + "~*"))]
    return [Path(home) for home in candidates if _is_own_folder(Path(home), uid)]


def all_homes(archive: str) -> list[Path]:
    pattern = "*".join(map(glob.escape, _template(archive).split("{user}")))
    found = {home for suffix in ("", "~*") for home in glob.glob(pattern + suffix)}
    return [Path(home) for home in sorted(found) if not os.path.islink(home) and os.path.isdir(home)]


def _entries(homes: list[Path]) -> list[os.DirEntry[str]]:
    """Runs, and the symlinks that give array tasks their second name."""
    entries: list[os.DirEntry[str]] = []
    for home in homes:
        with suppress(PermissionError):
            for cluster in names_in(home):
                with suppress(NotADirectoryError, FileNotFoundError), os.scandir(home / cluster) as listing:
                    entries += listing
    return entries


def _newest_first(paths: list[str]) -> list[str]:
    started = {}
    for path in paths:
        try:  # Not suppress(), which would double the time of this loop over thousands of runs.
            started[path] = os.stat(path + "/run.json").st_mtime
        except OSError:
            continue
    return sorted(started, key=started.__getitem__, reverse=True)


def runs_in(homes: list[Path], most: int | None = None) -> list[RunFolder]:
    paths = [entry.path for entry in _entries(homes) if entry.is_dir(follow_symlinks=False)]
    return [RunFolder(Path(path)) for path in _newest_first(paths)[:most]]


def own_runs(most: int | None = None) -> list[RunFolder]:
    return runs_in([home for archive in archives() for home in own_homes(archive)], most)


def find(job: str) -> list[RunFolder]:
    """The latest attempt of a job, or of each part of an array or a heterogeneous job. JOB.N picks attempt N."""
    if job == "last":
        if runs := own_runs(1):
            return runs
        raise NoSuchRun("you have no runs yet; submit one with sbatch --comment=profile:torch")
    # Support staff may read other users' runs; the caller's own come first.
    for homes in (own_homes, all_homes):
        if runs := _find_in([home for archive in archives() for home in homes(archive)], job):
            return runs
    raise NoSuchRun(f"no run of job {job} in {' or '.join(archives())}")


def _find_in(homes: list[Path], wanted: str) -> list[RunFolder]:
    attempts: dict[str, list[str]] = {}
    for entry in _entries(homes):
        name = _RUN.fullmatch(entry.name) if entry.name.startswith(wanted) else None
        if name and wanted in (entry.name, name["job"], re.sub(r"[_+]\d+$", "", name["job"])):
            attempts.setdefault(name["job"], []).append(os.path.realpath(entry.path))
    latest = [path for paths in attempts.values() for path in _newest_first(paths)[:1]]
    return [RunFolder(Path(path)) for path in dict.fromkeys(latest)]


def folder_names(job: str, attempt: int) -> Iterator[str]:
    """Slurm reuses ids, so a name can be taken by an older run."""
    return (f"{job}.{attempt}" + (f"~{n}" if n > 1 else "") for n in count(1))
