"""What profagent needs to know of a profiler."""

import os
import re
import shutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from .._request import Request


class Refused(Exception):
    """The tool cannot run here. The message is the reason and the fix."""


@dataclass
class Launch:
    program: str
    extra: list[str]  # The site's arguments.
    output: Path  # An empty folder of this rank's own.
    name: str  # For its files; unique in the job step.
    request: Request
    by_steps: bool  # The probe opens and closes the capture. Otherwise it is whole, or for `seconds=`.


@dataclass(frozen=True)
class Tool:
    recorder: str  # How the probe records a window: a key of its RECORDERS.
    program: str = ""
    command: Callable[[Launch], list[str]] | None = None  # What goes before the rank's own command.
    environment: Mapping[str, str] = field(default_factory=dict)
    warm_up: int = 4
    # The files that the event table is read from, and the command that makes such a file from a report.
    readable: str = ""
    reports: str = ""
    export: Callable[[str, Path, Path], list[str]] | None = None
    advice: Callable[[str, Path], list[str]] | None = None  # A command whose output on a trace is archived.
    viewers: Mapping[str, str] = field(default_factory=dict)  # By file pattern.

    def locate(self, configured: str | None, environment: Mapping[str, str]) -> str | None:
        return shutil.which(configured or self.program, path=environment.get("PATH", os.defpath))


_PYTHON = re.compile(rb"(?<![\w-])(python[\d.]*|torchrun|accelerate|deepspeed|uv|pixi|conda)(?![\w/.-])|\.py\b")


def runs_python(command: list[str], environment: Mapping[str, str]) -> bool:
    """Judged by the command's words, and by the text of a script that it names."""
    if _PYTHON.search(os.fsencode(" ".join(command))):
        return True
    for word in command[:2]:
        path = shutil.which(word, path=environment.get("PATH")) or word
        if os.path.isfile(path) and os.access(path, os.R_OK):
            with open(path, "rb") as file:
                text = file.read(1 << 16)
            if b"\0" not in text and _PYTHON.search(text):
                return True
    return False
