"""Says of each rank on this node whether it was captured, and if not, why and what to do."""

import time
from dataclasses import dataclass
from typing import Literal

from .._probe import schema
from .._probe.schema import WindowState
from .._records.archived import RankEntry, Shipment
from .._records.spooled import TaskNote
from .._request import Request, within
from .._text import count
from .contents import Process, SpoolContents, Task, Wrap

State = Literal["pending", "captured", "partial", "skipped", "missing"]
Account = tuple[State, str | None, str | None]

_ASK_ADMIN = "ask your admin to run `profagent doctor` on the node"
NO_ROOM = "the node's spool had no room: its disk is full, or too many of your traces wait there", _ASK_ADMIN
_KEEP_PYTHONPATH = "append to PYTHONPATH instead of setting it, or run `profagent enable VENV` once"
ASK_FOR_SECONDS = "for a loop without an optimizer or a module, add seconds=N"
_NO_PROBE = {
    "pythonpath": (
        "PYTHONPATH was overwritten, or Python ran with -I or -E, so the probe never loaded",
        _KEEP_PYTHONPATH,
    ),
    "container": (
        "Python ran in a container that cannot see the spool or lost the job's environment",
        "with Apptainer, keep APPTAINER_MOUNT and drop --cleanenv and --containall; with pyxis, ask your admin for "
        "profagent's enroot mounts",
    ),
    "image": (
        "PYTHONPATH was overwritten in the container, so the probe never loaded",
        "inside the container, set PYTHONPATH=$PROFAGENT_SPOOL/probe:$PYTHONPATH before Python starts",
    ),
    "no-torch": (
        "Python ran, but never imported torch",
        "for other programs, use profile:nsys, with seconds=30 if it records nothing",
    ),
    "unknown": (
        "no Python loaded the probe: the task ran no Python, or PYTHONPATH was overwritten",
        _KEEP_PYTHONPATH + "; for other programs, use profile:nsys",
    ),
    "not-wrapped": (
        "the rank could not be put under {tool}: the site has no SPANK plugin, or it ran in a batch script, under "
        "--multi-prog or in a container",
        "start it as `profagent run --profile {tool} -- COMMAND`",
    ),
}
_STOOD_DOWN = {
    "gave-way": (
        "gave way to the script's own profiler, which exported no trace",
        "remove the script's profiler, or have it call export_chrome_trace",
    ),
    "no-nvtx": (
        "this torch build has no NVTX, so no capture range could open",
        "pip install nvtx in the job's environment",
    ),
    "no-dlprof-module": (
        "the job's Python cannot import nvidia_dlprof_pytorch_nvtx",
        "install DLProf's PyTorch module there, or use profile:nsys",
    ),
    "cuda-graphs": ("a second capture is unsafe with CUDA graphs before CUDA 12.6", "ask for one window, with skip=N"),
    "cuda-11-graphs": (
        "on CUDA 11, a first window after a CUDA graph's capture can hang the job",
        "use a torch for CUDA 12, or profile:nsys",
    ),
    "not-wrapped": _NO_PROBE["not-wrapped"],
}
_DUE_IN_GRAPH = (
    "its window was due while a CUDA graph was being captured",
    "ask for a window after the capture, with skip=N",
)
_DORMANT_DRIVER = (
    "the job had not used its GPU when the window was due, and a window would have started the driver for it",
    "if it is meant to run on CPUs, ask for no GPU, or set CUDA_VISIBLE_DEVICES to nothing; otherwise raise skip=",
)
_ARMED_WITHOUT_STEPS: Account = "skipped", "armed: it made no steps, so only stack samples were kept", None
_CUT_BY = {
    schema.EXIT: "the job ended",
    schema.THREAD_ENDED: "a window records only one thread, and that one left off",
    schema.SIGTERM: "the job was terminated",
    schema.GAVE_WAY: "it gave way to the script's own profiler",
    schema.GRAPH_CAPTURE: "a CUDA graph capture began",
    schema.SWAP: "the job swapped tensors, which recording shapes would have made fail",
    schema.FAULT: "the probe failed",
}
_BOUNDS = {
    schema.SIZE: (
        "would have cost the job more memory or a longer stall than the site's limit allows",
        "use profile:nsys, or leave out shapes, stack and memory; your admin can raise limits.window_mb and "
        "limits.window_stall_seconds",
    ),
    schema.MEMORY: (
        "would have brought the job too near its memory limit",
        "ask Slurm for more memory, with --mem, or raise ulimit -v if the job sets it",
    ),
}
_TOOL_IN_CONTAINER = (
    "{tool} recorded nothing: the rank ran in a container that cannot see {tool}'s own folder",
    "keep APPTAINER_MOUNT, and drop --cleanenv and --containall; or start {tool} inside the container",
)


def source(process: Process, window: WindowState) -> str:
    return f"{process.id}/{window.name}"


def _is_usable(window: WindowState) -> bool:
    ended_in_order = window.closed in (schema.ALL_STEPS, schema.TIME) or (window.closed in _BOUNDS and window.done > 0)
    return ended_in_order or window.kind == "timed"


def _remark_on(window: WindowState, shipment: Shipment) -> tuple[str | None, str | None]:
    """The reason and the fix of a rank that was captured."""
    if window.kind == "script":
        return "gave way to the script's own profiler, whose traces are archived", None
    if window.closed in _BOUNDS:
        why, fix = _BOUNDS[window.closed]
        when = "early" if window.kind == "timed" else f"after {window.done} of {window.steps} steps"
        return f"the window closed {when}: more {why}", fix
    if window.closed == schema.TIME and window.kind != "timed":
        return f"the window's time limit closed it after {count(window.done, 'step')}", "raise seconds="
    return shipment.detail or None, None


@dataclass
class Accountant:
    contents: SpoolContents
    request: Request
    first_step: int
    node: str
    shipped: dict[str, Shipment]
    labels: dict[tuple[str, int, bool], str]  # As NodeManifestWriter.labels.
    sightings: dict[str, str]  # By task: why a Python that the sampler saw had no probe.
    live_tasks: set[str]
    over: bool

    def ranks(self) -> list[RankEntry]:
        contents = self.contents
        by_task: dict[str, list[Process]] = {
            name: [] for name in (*contents.tasks, *(w.task for w in contents.wraps.values()))
        }
        bystanders = contents.bystanders()
        for process in contents.processes.values():
            if process.id not in bystanders:
                by_task.setdefault(process.task, []).append(process)
        entries = []
        for name, processes in by_task.items():
            task = contents.tasks.get(name) or Task(name, TaskNote())
            chosen = self._ranks_among(processes)
            entries += [self._of_process(task, process) for process in chosen]
            inside = {process.wrap for process in chosen}
            bare = [wrap for wrap in contents.wraps.values() if wrap.task == name and wrap.id not in inside]
            if not chosen:
                entries += [self._of_wrap(task, wrap) for wrap in bare] or [self._of_task(task)]
        return entries

    def _ranks_among(self, processes: list[Process]) -> list[Process]:
        """Launchers and helpers import torch too, but make no steps."""
        working = [each for each in processes if each.steps] or [each for each in processes if self._windows(each)]
        taken = {each.rank for each in working}
        numbered = {each.rank: each for each in reversed(processes) if each.declared and each.rank not in taken}
        return [*working, *numbered.values()] or processes[:1]

    def _windows(self, process: Process) -> list[tuple[WindowState, Shipment]]:
        found = [(window, self.shipped.get(process.wrap or source(process, window))) for window in process.windows]
        return [
            (w, shipment)
            for w, shipment in found
            if shipment and w.closed != schema.DISCARDED and shipment.outcome in ("stored", "summarised")
        ]

    def _entry(self, task: Task, holder: str, rank: int, account: Account) -> RankEntry:
        state, reason, fix = account
        if not within(self.request.ranks, rank) and state != "captured":
            state, reason, fix = "skipped", "not among the request's ranks", None
        reason, fix = (text and text.replace("{tool}", self.request.tool) for text in (reason, fix))
        label = self.labels.get((holder, rank, False)) or self.labels.get((holder, rank, True), task.job_step)
        live = task.name in self.live_tasks and not self.over
        return RankEntry(label, rank, self.node, state, reason, fix, 0 if "~" in label else task.note.world, live=live)

    def _of_task(self, task: Task) -> RankEntry:
        why = self.sightings.get(task.name) or ("no-torch" if task.name in self.contents.seen else "unknown")
        # An armed job may be any program. Where peers of this task train, `Run` still counts it as missing.
        needs_no_trace = why == "no-torch" or (self.request.armed and task.name not in self.sightings)
        if why == "unknown" and task.note.container:
            why = "container"
        elif why == "unknown" and task.note.wrapper:
            why = "not-wrapped"
        reason, fix = _NO_PROBE[why]
        account: Account = ("skipped" if needs_no_trace else "missing", reason, fix)
        if needs_no_trace and self.request.armed:
            account = "skipped", reason, None
        if task.note.left_out:
            account, needs_no_trace = ("skipped", "not among the request's tasks", None), False
        elif task.name in self.live_tasks and not self.over:
            account = "pending", None, None
        entry = self._entry(task, "", task.number, account)
        entry.is_stepless = needs_no_trace and entry.reason == reason
        return entry

    def _of_wrap(self, task: Task, wrap: Wrap) -> RankEntry:
        account = self._tool_trouble(wrap)
        if account is None and self.shipped[wrap.id].outcome == "empty":
            why = self.sightings.get(task.name) or ("no-torch" if task.name in self.contents.seen else "unknown")
            account = (
                self._no_output(wrap) if wrap.by_time or self.shipped[wrap.id].detail else ("missing", *_NO_PROBE[why])
            )
        entry = self._entry(
            task, wrap.id, wrap.rank, account or ("captured", self.shipped[wrap.id].detail or None, None)
        )
        entry.windows = ["whole"] if entry.state == "captured" else []
        return entry

    def _tool_trouble(self, wrap: Wrap) -> Account | None:
        if wrap.failure:
            reason, _, fix = wrap.failure.partition("; ")
            return "missing", f"ran unprofiled: {reason}", fix or None
        shipment = self.shipped.get(wrap.id)
        if shipment is None:
            return "pending", None, None
        return ("missing", shipment.detail, "ask for a shorter window") if shipment.outcome == "refused" else None

    def _no_output(self, wrap: Wrap) -> Account:
        if (shipment := self.shipped[wrap.id]).outcome == "empty" and shipment.detail:
            longer = "raise seconds=, which counts from the program's start, or leave it out; " * bool(
                self.request.seconds
            )
            return "missing", shipment.detail, longer + "check that the program uses a GPU"
        return (
            "missing",
            "{tool} wrote no output: it found no usable GPU, or was killed",
            "see tool.log under tools/ in the run's folder",
        )

    def _of_process(self, task: Task, process: Process) -> RankEntry:
        entry = self._entry(task, process.id, process.rank, self._account(task, process))
        if process.declared and process.world:
            entry.world = process.world
        entry.trained, entry.steps, entry.step_seconds = process.steps > 0, process.steps, process.step_seconds
        entry.is_stepless = entry.reason == _ARMED_WITHOUT_STEPS[1]
        entry.windows = [window.name for window, _ in self._windows(process)]
        entry.live = entry.live or (process.alive and not self.over)
        if process.alive and not self.over:
            entry.step_age, entry.where = (
                round(time.time() - (process.last_step_at or process.started), 2),
                process.where,
            )
        return entry

    def _account(self, task: Task, process: Process) -> Account:
        wrap = self.contents.wraps.get(process.wrap)
        if wrap and (trouble := self._tool_trouble(wrap)):
            return trouble
        if wrap and wrap.by_time and self.shipped[wrap.id].outcome != "empty":
            return "captured", self.shipped[wrap.id].detail or None, None
        windows = [each for each in self._windows(process) if not process.steps or each[0].kind != "timed"]
        usable = [(window, shipment) for window, shipment in windows if not shipment.cut_off and _is_usable(window)]
        if usable:
            return "captured", *_remark_on(*usable[-1])
        unshipped = any(
            w.closed not in ("", schema.DISCARDED) and source(process, w) not in self.shipped for w in process.windows
        )
        waiting = process.alive or (unshipped and not wrap) or (not process.steps and task.name in self.live_tasks)
        if waiting and not self.over:
            return "pending", None, None
        if windows:
            window, shipment = windows[-1]
            if shipment.cut_off and window.closed:
                return (
                    "partial",
                    "the spool filled up under its trace, or the job's ulimit -f cut it; the whole events were saved",
                    _ASK_ADMIN,
                )
            if shipment.cut_off:
                return "partial", "killed while it wrote its trace; the whole events were saved", "run it again"
            if window.closed in _BOUNDS:
                why, fix = _BOUNDS[window.closed]
                return "partial", f"only part of one step was recorded: more {why}", fix
            reason = f"{_CUT_BY.get(window.closed, 'it was killed')} after {window.done} of {window.steps} steps"
            return "partial", reason, "ask for an earlier or shorter window, with skip= and steps="
        return self._without_trace(process, wrap)

    def _without_trace(self, process: Process, wrap: Wrap | None) -> Account:
        for window in process.windows:
            shipment = self.shipped.get(source(process, window))
            if shipment and shipment.outcome == "refused":
                return "missing", shipment.detail, "ask for a shorter window, or ask your admin to look at the node"
        if process.fault:
            return (
                "missing",
                f"the probe failed, and stood down: {process.fault}",
                "report this, with your torch version",
            )
        if process.stood_down in _STOOD_DOWN:
            return "missing", *_STOOD_DOWN[process.stood_down]
        if process.no_room:
            return "missing", *NO_ROOM
        if process.not_opened in _BOUNDS:
            why, fix = _BOUNDS[process.not_opened]
            return "missing", f"no window was opened: it {why}", fix
        if process.not_opened == schema.DRIVER:
            return "missing", *_DORMANT_DRIVER
        if process.due_in_graph:
            return "missing", *_DUE_IN_GRAPH
        if self.request.armed and not process.steps and process.ended:
            return _ARMED_WITHOUT_STEPS
        if self.request.armed and process.steps:
            return (
                "skipped",
                "armed: only the step log and stack samples were kept",
                "`profagent capture JOB` records a window while it runs",
            )
        if wrap and (process.windows or wrap.by_time):
            return ("missing", *_TOOL_IN_CONTAINER) if process.in_container else self._no_output(wrap)
        if not process.ended:
            how = "it outlived the job" if process.alive else "killed"
            where = f", at {process.where}" if process.where else ""
            return (
                "missing",
                f"{how} after {count(process.steps, 'step')}{where}, before it could save a window",
                "see the job's output and `sacct` for a signal or a memory limit; skip= asks for an earlier window",
            )
        if not process.steps:
            return "missing", "too few steps: it ended before any was recognised", ASK_FOR_SECONDS
        return (
            "missing",
            f"too few steps: it made {process.steps}, and the window opens at step {self.first_step}",
            f"add skip={min(1, process.steps - 1)},steps={max(1, min(5, process.steps - 1))} to the request",
        )
