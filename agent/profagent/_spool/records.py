"""What the task hook and the wrapper exchange with the collector. The probe's own files are in `_probe.schema`."""

import os
import re
import shlex
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from .._archive.records import MAX_RANKS, RankNumber, Versioned

TASK_NAME = r"[a-z0-9]{1,16}\.[0-9]{1,6}"  # JOB_STEP.NUMBER
_END = "end"


def job_step_of(task: str) -> str:
    return task.partition(".")[0]


class HookSettings(Struct, omit_defaults=True):
    """hook.sh, which the task hook sources. A list is words with spaces between them."""

    refusal: str = ""
    notice: str = ""  # Empty for a job that is not profiled.
    spec: str = ""
    user: str = ""
    scratch: str = ""
    tmpdir: str = ""  # Empty where the job's own must stay.
    host_tmp: str = ""
    container_mounts: str = ""
    wrapper: str = ""
    tool_environment: str = ""
    array_tasks: str = ""
    watched_variables: str = ""

    def as_shell(self) -> bytes:
        lines = (f"{name}={shlex.quote(value)}\n" for name, value in msgspec.to_builtins(self).items())
        return "".join(lines).encode(errors="replace")


class TaskNote(Struct):
    """tasks/JOB_STEP.NUMBER: what the task hook saw of one Slurm task, as NAME=VALUE with a zero byte after each."""

    pid: int = 0
    tasks: int = 0  # In its job step.
    name: str = ""  # The job's.
    array: int | None = None
    array_task: int | None = None
    array_min: int = 0
    array_step: int = 1
    gpus: str = ""  # As Slurm numbers them.
    visible_gpus: str = ""
    wrapper: str = ""
    container: str = ""
    left_out: str = ""  # Not among the request's array tasks.
    watched: dict[str, str] = {}  # The variables in the site's `watch`, each written as $NAME=VALUE.

    @property
    def world(self) -> int:
        return min(self.tasks, MAX_RANKS)

    @classmethod
    def from_texts(cls, texts: dict[str, str]) -> "TaskNote":
        note = cls(watched={name[1:]: text for name, text in texts.items() if name.startswith("$")})
        for name in cls.__struct_fields__:
            text, default = texts.get(name, ""), getattr(note, name)
            if isinstance(default, str):
                setattr(note, name, text)
            elif not isinstance(default, dict) and re.fullmatch(r"[0-9]{1,11}", text):
                setattr(note, name, int(text))
        return note

    @classmethod
    def decode(cls, data: bytes) -> "TaskNote | None":
        """None while the hook is still writing."""
        texts = dict(pair.partition("=")[::2] for pair in data.decode(errors="replace").split("\0"))
        return cls.from_texts(texts) if _END in texts else None

    def encode(self) -> bytes:
        texts = msgspec.structs.asdict(self) | {f"${name}": text for name, text in self.watched.items()} | {_END: ""}
        del texts["watched"]
        return os.fsencode("".join(f"{name}={'' if value is None else value}\0" for name, value in texts.items()))


class EndSigns(Struct):
    """end-signs.json: what the collector saw while the job ran, and will need at its end."""

    outputs: list[str] = []  # The files that tasks' stderr goes to.
    gone_at: dict[str, float] = {}  # When each killed process was first missed.
    oom_killed: bool = False


class WrapRecord(Versioned):
    """wraps/ID/wrap.json: one rank's command under a vendor tool. The user can edit it, so it names no program."""

    task: Annotated[str, Meta(pattern=f"^{TASK_NAME}$")] = "batch.0"
    spec: str = ""
    rank: RankNumber = 0
    started: float = 0
    temporary: str = ""  # The tool's TMPDIR.
    by_time: bool = False  # The tool records by itself, and not in the probe's windows.
    failure: str = ""  # Why the command ran without the tool.
