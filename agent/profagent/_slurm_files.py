"""Reads Slurm's configuration files, for the prolog and the collector, which must not call Slurm's commands."""

import glob
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ._slurm import expand_hosts

MAX_INCLUDE_DEPTH = 8


def lines(path: Path, depth: int = MAX_INCLUDE_DEPTH) -> Iterator[dict[str, str]]:
    """Each line's settings, with their keys in lower case. A file that cannot be read has none."""
    text = ""
    with suppress(OSError):
        text = path.read_text(errors="replace")
    for line in re.sub(r"\\\s*\n", "", re.sub(r"#.*", "", text)).splitlines():
        if included := re.fullmatch(r"\s*include\s+(\S+)\s*", line, re.IGNORECASE):
            for name in sorted(glob.glob(str(path.parent / included[1]))) if depth else ():
                yield from lines(Path(name), depth - 1)
        elif pairs := re.findall(r'(\w+)\s*=\s*("[^"]*"|\S*)', line):
            yield {key.lower(): value.strip('"') for key, value in pairs}


def lines_for_node(path: Path, node: str) -> list[dict[str, str]]:
    return [line for line in lines(path) if node in expand_hosts(line.get("nodename", node))]


def prolog_flags(slurm_conf: Path) -> str:
    return next((line["prologflags"] for line in reversed(list(lines(slurm_conf))) if "prologflags" in line), "")


def every_prolog_runs_first(flags: str) -> bool:
    """Whether a job starts only once the prolog has run on all of its nodes. Contain and X11 imply Alloc."""
    given = set(flags.lower().split(","))
    return "deferbatch" in given and bool(given & {"alloc", "contain", "x11", "runinjob"}) and "nohold" not in given
