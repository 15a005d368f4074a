"""Removes what a run leaves on a node. Runs with the owner's ids, so it can remove only what the owner could."""

import os
import subprocess
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import psutil

TOOL_MARK = "PROFAGENT_TOOL_OF"
_UNLOCK = "-xdev -type d ! -perm -u=rwx -execdir chmod u+rwx {} ;"
_REMOVE = "-mindepth 1 -maxdepth 1 -exec rm -rf --one-file-system {} +"


def end_tool_processes(wrap: str) -> None:
    """nsys's agent leaves the process tree. The tool's processes carry this mark, and the job's do not."""
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.uids().real == os.getuid() and process.environ().get(TOOL_MARK) == wrap:
                process.kill()


def empty(folder: Path, while_waiting: Callable[[], None] = lambda: None) -> None:
    """find and rm cope with any depth, and never follow a link or cross into a mount."""
    if not folder.is_dir():
        return
    unlock = ["find", str(folder), *_UNLOCK.split()]
    remove = ["find", str(folder), *_REMOVE.split()]
    for command in (remove, unlock, remove):
        with subprocess.Popen(command, cwd="/", stderr=subprocess.DEVNULL, env={"PATH": os.defpath}) as process:
            while True:
                with suppress(subprocess.TimeoutExpired):
                    process.wait(1)
                    break
                while_waiting()
        if command is remove and not process.returncode:
            return
