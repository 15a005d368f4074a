"""Does the hooks' and the agent's work for one command, where neither is there."""

import os
import select
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import msgspec

from .. import _layout, _slurm
from .._archive import homes
from .._collect import priority
from .._collect.collector import collect
from .._config import Site
from .._files import write_whole
from .._layout import Spool
from .._records.archived import safe_name
from .._records.spooled import ALLOCATION_VARIABLES, TaskNote
from .._request import Request
from .._spool import prepare, slurm_notices
from .._spool.assignment import Assignment, JobRecord
from .._text import plain
from . import last_words


def say(text: str) -> None:
    with suppress(OSError):
        os.write(2, f"profagent: {plain(text)}\n".encode(errors="replace"))


def _writable_archive(user: str) -> str:
    *preferred, last = homes.archives()
    for archive in preferred:
        with suppress(OSError):
            homes.make_home(archive, user)
            return archive
    with suppress(OSError):
        os.makedirs(last.partition("{user}")[0], 0o700, exist_ok=True)
    return last


class StandaloneRun:
    def __init__(self, request: Request, site: Site, environment: dict[str, str], name: str) -> None:
        get = environment.get
        job_step, number = get("SLURM_STEP_ID", ""), get("SLURM_PROCID", "0")
        in_job_step = job_step.isdecimal() and int(job_step) < 1 << 31 and "SLURM_JOB_ID" in environment
        self.task = f"{job_step}.{number}" if in_job_step else "batch.0" if "SLURM_JOB_ID" in environment else "0.0"
        node, token, user = (
            get("SLURMD_NODENAME") or os.uname().nodename,
            os.urandom(6).hex(),
            _layout.user_name(os.getuid()),
        )
        self.record = JobRecord(
            cluster=get("SLURM_CLUSTER_NAME", "local"),
            job=safe_name(get("SLURM_JOB_ID") or time.strftime("local-%y%m%d-%H%M%S-") + token[:3]),
            attempt=int(get("SLURM_RESTART_COUNT") or 0),
            node=node,
            part=f"{node}-{token}",
            token=token,
            started=time.time(),
            user=user,
            uid=os.getuid(),
            gid=os.getgid(),
            spec=str(request).encode(),
            slurm_start=get("SLURM_JOB_START_TIME", ""),
            planned_end=_slurm.planned_end(environment),
            gpus=get("SLURM_STEP_GPUS") or get("SLURM_JOB_GPUS", ""),
            slurm_conf=get("SLURM_CONF", ""),
        )
        self.site = msgspec.structs.replace(site, archive=_writable_archive(user), notify=[])
        self.site.timing.linger = min(self.site.timing.linger, 2)  # The user is waiting.
        self.spool = Spool(Path(tempfile.mkdtemp(prefix="profagent-")))
        prepare.fill(self.spool, request, site.limits)
        texts = {
            "pid": str(os.getpid()),
            "tasks": get("SLURM_NTASKS", "1") if in_job_step else "1",
            "name": get("SLURM_JOB_NAME") or name,
            "array": get("SLURM_ARRAY_JOB_ID", ""),
            "array_task": get("SLURM_ARRAY_TASK_ID", ""),
            "array_min": get("SLURM_ARRAY_TASK_MIN", ""),
            "array_step": get("SLURM_ARRAY_TASK_STEP", ""),
            "visible_gpus": get("CUDA_VISIBLE_DEVICES", ""),
        }
        note = TaskNote.from_texts(texts | {field: get(name, "") for field, name in ALLOCATION_VARIABLES.items()})
        self.several_tasks = note.tasks > 1
        note.watched = {name: get(name, "") for name in prepare.watched_variables(site)}
        write_whole(self.spool.tasks / self.task, note.encode())

    def variables(self, environment: dict[str, str]) -> dict[str, str]:
        own = environment.get("PYTHONPATH")
        path = f"{self.spool.probe}:{own}" if own else f"{self.spool.probe}/."  # As `_probe/sitecustomize.py` explains.
        return {"PROFAGENT_SPOOL": str(self.spool.path), "PROFAGENT_TASK": self.task, "PYTHONPATH": path}

    def start(self) -> None:
        """With our blocked signals and a session of its own, the collector finishes even after Ctrl-C or scancel."""
        reader, self.running = os.pipe()
        self.collector = os.fork()
        if self.collector:
            os.close(reader)
            return
        try:
            os.close(self.running)
            for descriptor in (0, 1):
                os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)
            os.setsid()
            priority.lower()
            self._collect(reader)
        except Exception as error:
            say(f"could not archive the run: {error}. Its traces stay in {self.spool.processes}")
        finally:
            os._exit(0)

    def _collect(self, reader: int) -> None:
        assignment = Assignment(self.record, self.site, str(self.spool.path), inside_job=True)
        folder = collect(assignment, lambda seconds: bool(select.select([reader], [], [], seconds)[0]), lambda _: None)
        with suppress(OSError):
            self.spool.path.rmdir()
        if self.task.endswith(".0"):
            for line in last_words.about(folder, self.record.token, self.several_tasks):
                say(line)

    def finish(self, code: int, stopped_at: float | None) -> None:
        with suppress(OSError):
            write_whole(self.spool.exit_status, slurm_notices.as_status(code, stopped_at))
        os.close(self.running)
        os.waitpid(self.collector, 0)
