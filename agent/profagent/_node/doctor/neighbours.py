"""Other software on the node that gets in our way: NHC, Slurm's private folders, and Yama."""

import re
import shlex
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ... import _layout, _slurm_files
from ..._config import Site
from .check import Check, fault, ok, remark

NHC_FOLDER = Path("/etc/nhc")
NHC_SETTINGS = (Path("/etc/sysconfig/nhc"), Path("/etc/default/nhc"))
PTRACE_SCOPE = Path("/proc/sys/kernel/yama/ptrace_scope")


def _active_lines(path: Path) -> list[str]:
    with suppress(OSError):
        return [line.partition("#")[0] for line in path.read_text(errors="replace").splitlines()]
    return []


def nhc() -> Iterator[Check]:
    """A collector has its user's id, descends from the agent, and outlives the job."""
    lines = {path: _active_lines(path) for path in (*sorted(NHC_FOLDER.glob("*.conf")), *NHC_SETTINGS)}
    agent_counts_as_slurm = any(
        re.search("RM_DAEMON_MATCH=.*profagent", line) for each in lines.values() for line in each
    )
    for path, own in lines.items():
        for found in filter(None, (re.search(r"check_ps_(userproc_lineage|unauth_users)\b(.*)", line) for line in own)):
            check, arguments = f"check_ps_{found[1]}", found[2]
            exempt = any(sys.executable in command for command in re.findall(r"-c\s*(\S+)", arguments))
            if exempt or (agent_counts_as_slurm and found[1] == "userproc_lineage"):
                yield ok("NHC", f"{check} leaves collectors alone")
            else:
                why = f"{check} in {path} flags collectors, and may kill them or drain the node"
                yield fault("NHC", why, f"give it -c {shlex.quote(sys.executable)}, before its actions")


def private_folders(site: Site, slurm_conf: Path, node: str) -> Iterator[Check]:
    """For a site with job_container/tmpfs, which gives each job empty copies of some folders."""
    settings = _slurm_files.lines_for_node(slurm_conf.with_name("job_container.conf"), node)
    private = next((line["dirs"] for line in reversed(settings) if "dirs" in line), "/tmp,/dev/shm")
    ours = {"scratch": site.scratch, "spool": site.spool, "runtime folder": str(_layout.RUNTIME)}
    hidden = [
        (what, path, folder)
        for what, path in ours.items()
        for folder in filter(None, private.split(","))
        if Path(path).resolve().is_relative_to(Path(folder).resolve())
    ]
    for what, path, folder in hidden:
        effect = "they get no JOBSCRATCH" if what == "scratch" else "nothing is captured"
        why = f"jobs get an empty {folder}, which hides the {what} {path}, so {effect}"
        yield fault("job_container", why, f"move the {what} out of {folder}, or take that out of Dirs=")
    if not hidden:
        yield ok("job_container", f"the private folders {private} hide nothing of ours")


def ptrace() -> Iterator[Check]:
    with suppress(OSError, ValueError):
        if scope := int(PTRACE_SCOPE.read_text()):
            why = f"it is {scope}, so py-spy cannot show the stacks of a rank that hangs while it holds the GIL"
            yield remark("ptrace_scope", why, "if your policy allows it: sysctl kernel.yama.ptrace_scope=0")
