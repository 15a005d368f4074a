"""A node's check. Each fault comes with its fix."""

import glob
import json
import os
import pwd
import re
import shutil
import stat
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal

from msgspec import Struct

from .. import __version__, _config, _layout, _request, _slurm, _tools
from .._config import GB, Site
from .._errors import BadSiteFile, Failure
from .._text import size
from . import health
from .install import STUB

JOB_SECONDS = 300
_TRY_ARCHIVE = """
import sys, tempfile
from profagent._archive import homes
home = homes.make_home(sys.argv[1], sys.argv[2])
tempfile.TemporaryFile(dir=home).close()
try:
    home.rmdir()
except OSError:
    pass
"""


class Check(Struct):
    name: str
    state: Literal["ok", "remark", "fault"]
    message: str
    fix: str = ""


def examine(user: str | None, submit: bool) -> list[Check]:
    checks = list(_slurm_checks())
    try:
        site = _config.load()
    except BadSiteFile as error:
        return [
            Check(
                "site file",
                "fault",
                str(error),
                "correct it; `profagent install` writes an example where there is none",
            ),
            *checks,
        ]
    account = _ordinary_user(user)
    checks = [Check("site file", "ok", str(_config.site_path())), *checks, *_state(), _archive(site, account)]
    checks += [_local_folder(site, "spool"), _local_folder(site, "scratch"), _tmp_nvidia(), *_profilers(site)]
    return checks + ([_test_job(account)] if submit else [])


def _ordinary_user(name: str | None) -> pwd.struct_passwd:
    try:
        return (
            pwd.getpwnam(name or os.environ.get("SUDO_USER") or "nobody")
            if os.geteuid() == 0
            else pwd.getpwuid(os.geteuid())
        )
    except KeyError:
        raise Failure(f"there is no user {name!a}") from None


def _run_as(account: pwd.struct_passwd, command: list[str], seconds: float) -> tuple[bool, str]:
    root = os.geteuid() == 0
    try:
        done = subprocess.run(
            command,
            capture_output=True,
            errors="replace",
            timeout=seconds,
            cwd="/",
            env=os.environ | {"HOME": account.pw_dir, "USER": account.pw_name, "LOGNAME": account.pw_name},
            user=account.pw_uid if root else None,
            group=account.pw_gid if root else None,
            extra_groups=os.getgrouplist(account.pw_name, account.pw_gid) if root else None,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return False, f"no answer in {seconds:g} s" if isinstance(error, subprocess.TimeoutExpired) else str(error)
    return (True, done.stdout) if done.returncode == 0 else (False, done.stderr.strip().rpartition("\n")[2])


def _our_hook(patterns: list[str], name: str, depth: int = 2) -> Path | None:
    """Named in Slurm's setting, matched by its glob, or called from the site's own script."""
    for path in (Path(each) for pattern in patterns for each in sorted(glob.glob(pattern))):
        with suppress(OSError):
            text = path.read_text(errors="replace")
            if re.match(r"#!/bin/sh\n# profagent('s| was removed)", text):
                return path
            called = re.findall(rf"^[^#\n]*?(/[\w./-]*profagent/{name})\b", text, re.MULTILINE)
            if depth and (found := _our_hook(called, name, depth - 1)):
                return found
    return None


def _hook(settings: dict[str, list[str]], key: str, name: str) -> Check:
    path = _our_hook(settings.get(key, []), name)
    if path is None:
        theirs = " The admin's guide shows how to keep the site's own." if settings.get(key) else ""
        return Check(
            key,
            "fault",
            f"Slurm's {key} does not run ours",
            f"add the {key}= line that `profagent install` prints.{theirs}",
        )
    if path.read_bytes() == STUB or not os.access(path, os.X_OK):
        return Check(key, "fault", f"{path} is a stub, or not executable", "run `profagent install` again")
    return Check(key, "ok", str(path))


def _plugins(path: Path, depth: int = 3) -> list[tuple[str, str]]:
    found = []
    with suppress(OSError):
        for words in (line.partition("#")[0].split() for line in path.read_text(errors="replace").splitlines()):
            if words[:1] == ["include"] and words[1:] and depth:
                found += [
                    each
                    for name in sorted(glob.glob(str(path.parent / words[1])))
                    for each in _plugins(Path(name), depth - 1)
                ]
            elif len(words) > 1:
                found.append((words[0], words[1]))
    return found


def _slurm_checks() -> Iterator[Check]:
    settings = _slurm.settings()
    if settings is None:
        yield Check(
            "Slurm",
            "fault",
            "`scontrol show config` gives no answer",
            "put Slurm's commands on PATH, and check slurmctld",
        )
        return
    release = (settings.get("SLURM_VERSION") or [""])[0]
    yield Check("Slurm", "ok", release)
    yield _hook(settings, "Prolog", "prolog")
    yield _hook(settings, "Epilog", "epilog")
    # A configless node keeps its copies of Slurm's files in /run/slurm/conf.
    folders = [
        Path(each).parent
        for each in (os.environ.get("SLURM_CONF"), "/run/slurm/conf/slurm.conf", *settings.get("SLURM_CONF", []))
        if each
    ]
    stacks = [folder / (settings.get("PlugStackConfig") or ["plugstack.conf"])[0] for folder in folders]
    plugins = next((_plugins(stack) for stack in stacks if stack.exists()), [])
    ours = next((plugin for plugin in plugins if plugin[1].endswith("profagent.so")), None)
    fallback = _our_hook(settings.get("TaskProlog", []), "task-prolog")
    if ours:
        yield _plugin(*ours, release)
    elif fallback:
        yield _hook(settings, "TaskProlog", "task-prolog")
        yield Check("plugin", "remark", "not in use, so there is no --profagent=, and vendor tools wrap only Python")
    else:
        yield Check(
            "plugin",
            "fault",
            "neither the plugin nor our TaskProlog is set",
            "add the line that `profagent install` prints",
        )
    if fallback and any("pyxis" in path for _, path in plugins):
        yield Check(
            "pyxis",
            "fault",
            "TaskProlog runs inside pyxis containers, where ours is missing and fails each task",
            "use the plugin, and drop our TaskProlog",
        )
    elif fallback and ours:
        yield Check(
            "TaskProlog", "fault", "it is set beside the plugin, and undoes the plugin's work", "drop our TaskProlog"
        )


def _plugin(need: str, path: str, release: str) -> Check:
    rebuild = "run `profagent install` again, or install the package built for this Slurm"
    try:
        built = re.search(rb"profagent-built-for-slurm:0x([0-9a-f]{2})([0-9a-f]{2})", Path(path).read_bytes())
    except OSError as error:
        return Check("plugin", "fault", f"{path}: {error.strerror}", rebuild)
    built_for = f"{int(built[1], 16)}.{int(built[2], 16):02}" if built else "an unknown Slurm"
    if not release.startswith(built_for):
        return Check("plugin", "fault", f"it was built for {built_for}, and Slurm is {release}", rebuild)
    if need != "optional":
        return Check(
            "plugin",
            "fault",
            "it is required, so removing it would fail every job",
            "make it optional in plugstack.conf",
        )
    return Check("plugin", "ok", f"{path}, built for {built_for}")


def _state() -> Iterator[Check]:
    agent = health.read()
    if agent is None or not agent.running:
        yield Check(
            "agent",
            "fault",
            "it is not running on this host",
            "systemctl enable --now profagent; a login node needs none",
        )
    elif agent.failing_runs:
        yield Check(
            "agent",
            "fault",
            f"it cannot ship {agent.failing_runs} of its runs",
            "see `journalctl -u profagent`; it retries by itself",
        )
    elif agent.version != __version__:
        yield Check(
            "agent", "fault", f"it runs {agent.version}, and {__version__} is installed", "systemctl restart profagent"
        )
    else:
        yield Check("agent", "ok", f"{agent.runs} runs in the spool, {size(agent.backlog_bytes)} to ship")
    if _config.kill_switch().exists():
        yield Check("kill switch", "remark", "profiling is switched off", f"remove {_config.kill_switch()}")
    with suppress(OSError):
        if output := _layout.HOOK_FAULT.read_text(errors="replace").strip():
            yield Check(
                "last hook",
                "fault",
                output.rpartition("\n")[2],
                "mend that; the next profiled job on this node clears this",
            )


def _archive(site: Site, account: pwd.struct_passwd) -> Check:
    if "{user}" in site.archive and account.pw_name == "nobody":
        return Check("archive", "remark", "not checked: its path depends on the user", "give --user")
    worked, said = _run_as(account, [sys.executable, "-I", "-c", _TRY_ARCHIVE, site.archive, account.pw_name], 20)
    if not worked:
        fix = f"mount it, and run `install -d -m 1777 {site.archive.partition('{user}')[0]}`"
        fix += f"; all users must also be able to run {sys.executable}"
        return Check("archive", "fault", f"{account.pw_name} cannot write to it: {said}", fix)
    with suppress(OSError):  # It may be closed to root.
        if (free := shutil.disk_usage(site.archive.partition("{user}")[0]).free) < site.limits.min_free_gb * GB:
            return Check("archive", "fault", f"only {size(free)} free", "run `profagent prune`, or shorten retention")
    return Check("archive", "ok", f"{account.pw_name} can write to {site.archive}")


def _local_folder(site: Site, key: str) -> Check:
    folder = Path(getattr(site, key))
    present = next(path for path in (folder, *folder.parents) if path.exists())
    status, free = present.stat(), shutil.disk_usage(present).free
    if present == folder and (
        status.st_uid
        or (status.st_mode & 0o022 and not status.st_mode & stat.S_ISVTX)
        or not status.st_mode & stat.S_IXOTH
    ):
        return Check(
            key,
            "fault",
            f"{folder} must be root's, and open to others for entering only",
            f"chown root {folder}; chmod 755 {folder}",
        )
    if free < site.limits.min_free_gb * GB:
        return Check(
            key, "fault", f"{folder} has only {size(free)} free", f"free some space, or move `{key}` to a larger disk"
        )
    return Check(key, "ok", f"{folder}, {size(free)} free")


def _tmp_nvidia() -> Check:
    path = _layout.TMP_NVIDIA
    if not os.path.lexists(path):
        return Check(str(path), "ok", "absent; the next profiled job links it")
    if not path.is_dir() or path.stat().st_mode & 0o007 != 0o007:
        return Check(
            str(path),
            "fault",
            "it dangles, or is closed to other users, so nsys fails for them",
            f"remove {path}; the next profiled job links it",
        )
    return Check(str(path), "ok", f"open to all, at {path.resolve()}")


def _profilers(site: Site) -> Iterator[Check]:
    for name in _request.TOOLS:
        tool, configured = _tools.named(name), site.tool(name).path
        if not tool.program:
            continue
        if found := tool.locate(configured, os.environ):
            yield Check(name, "ok", found)
        elif configured:
            yield Check(name, "fault", f"{configured} is not executable", f"correct tools.{name}.path")
        else:
            yield Check(name, "remark", f"{tool.program} is not on this PATH; a job may still load it")


def _test_job(account: pwd.struct_passwd) -> Check:
    """The job needs no torch: it shows that the hooks ran, the probe loaded, and the agent reached the archive."""
    script = f"srun {sys.executable} -c 'import sys; sys.exit(\"_profagent_probe\" not in sys.modules)'"
    submit = ["sbatch", "--parsable", "--wait", "--comment=profile:torch", "--job-name=profagent-doctor", "--time=2"]
    worked, said = _run_as(
        account, [*submit, "--nodes=1", "--chdir=/tmp", "--output=/dev/null", f"--wrap={script}"], JOB_SECONDS
    )
    if not worked:
        fix = "mend the faults above; give --user, SBATCH_PARTITION or SBATCH_ACCOUNT where the site needs them"
        return Check("test job", "fault", f"it failed: {said or 'the probe did not load in it'}", fix)
    job, deadline = said.strip().partition(";")[0], time.monotonic() + 30
    while time.monotonic() < deadline:
        worked, said = _run_as(account, [sys.executable, "-I", "-m", "profagent", "status", job, "--json"], 30)
        if worked and (status := json.loads(said))["state"] == "empty" and status["ranks"]:
            return Check("test job", "ok", f"job {job} loaded the probe, and reached {status['path']}")
        time.sleep(1)
    return Check(
        "test job", "fault", f"job {job} ran, and did not reach the archive", "run `profagent doctor` on the job's node"
    )
