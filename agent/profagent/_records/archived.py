"""The archive's JSON files. A later release may add keys; it raises FORMAT only where old readers would go wrong."""

import re
from pathlib import Path
from typing import Annotated, Literal, TypeVar

from msgspec import Meta, Struct, field

from .._errors import Unreadable
from .._files import read_json
from .._probe import schema
from .dumps import Dump

FORMAT = 1
MAX_RANKS = 1 << 20
_AS_STORED = {"job_step": "step"}

RankNumber = Annotated[int, Meta(ge=0, le=MAX_RANKS)]
Time = Annotated[float, Meta(ge=0, le=1e11)]
Count = Annotated[int, Meta(ge=0, le=10**11)]
Frame = tuple[str, int, str]
BRIEF_LOOK = "brief look"  # What stopped a job under `profagent run --for` or `--steps`.
# These go from the probe's state into the archive as they are.
Facts = schema.Facts
Log = schema.Log
Pause = schema.Pause


class Versioned(Struct, kw_only=True):
    format: int = FORMAT


V = TypeVar("V", bound=Versioned)


def load(path: Path, kind: type[V]) -> V:
    try:
        record = read_json(path, kind)
        if record.format <= FORMAT:
            return record
    except Unreadable:
        if read_json(path, Versioned).format <= FORMAT:
            raise
    raise Unreadable(f"{path} was written by a newer profagent; upgrade to read it")


def safe_name(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_+-]", "_", text)[:100] or "_"


class RunInfo(Versioned):
    """run.json, written once by the first node to arrive."""

    cluster: str
    job: str
    attempt: int
    user: str
    request: str
    started: Time
    nodelist: str = ""
    slurm_start: str = ""
    partition: str = ""
    account: str = ""


class RankEntry(Struct, omit_defaults=True, rename=_AS_STORED):
    job_step: str
    rank: RankNumber
    host: str | None
    state: Literal["pending", "captured", "partial", "skipped", "missing"]
    reason: str | None = None
    fix: str | None = None
    world: RankNumber = 0
    trained: bool = False
    windows: list[str] = []
    steps: int = 0
    step_age: float | None = None
    step_seconds: float | None = None
    where: str = ""
    live: bool = False
    is_stepless: bool = False  # It ran no torch or made no steps, which is a gap only beside ranks that did.


class FileEntry(Struct):
    path: str
    size: int
    sha256: str


class Shipment(Struct, omit_defaults=True):
    outcome: Literal["stored", "summarised", "empty", "refused"]
    detail: str = ""
    cut_off: bool = False


class Death(Struct, omit_defaults=True, rename=_AS_STORED):
    """A process, or its training thread, that failed or was killed."""

    at: float  # For one that was killed, when it was last known to live.
    job_step: str
    rank: RankNumber
    gone_at: float = 0.0  # When one that was killed was first missed.
    steps: int = 0
    is_rank: bool = False
    type: str = ""  # The exception's. Empty for one that was killed.
    message: str = ""  # Its name among the private texts.
    exit_code: int | None = None  # Or minus a signal.
    memory: str = ""
    stack: list[Frame] = []
    second_hand: bool = False  # Its exception only says that another process was lost.
    timed_out: bool = False  # Of those: it gave up waiting.
    fails_job: bool = False  # Even where the job's script then exits with 0.
    survived: bool = False  # The job trained after it.
    printed: bool = False  # Known only by a traceback at the end of the job's stderr.
    census: schema.Census | None = None  # Where device memory ran out.
    guests: list[tuple[int, int]] = []  # The job's other ranks on that GPU, with what their allocators reserve there.


class NodeEnding(Struct, omit_defaults=True):
    """What one node knows of the job's end. Codes are exit codes, or minus a signal."""

    exit_code: int | None = None
    step_exit_code: int | None = None  # The highest of the job steps.
    stopped_by: str = ""  # Slurm's reason, such as "time limit" or "cancel".
    stopped_at: float = 0.0
    planned_end: float = 0.0
    oom_killed: bool = False
    ended_in_order: bool = False  # It had ranks, and each ran its exit handlers.
    deaths: list[Death] = []
    # Only without hooks, where each command of a job gives an account of its own.
    trained_from: float = 0.0
    ended_at: float = 0.0


class Allocation(Struct, omit_defaults=True):
    """What Slurm gave the job, as a task's environment says. Zero is unknown, or not asked for."""

    noted: Time = 0
    of_batch_script: bool = False
    cpus: list[Count] = []  # By node.
    cpus_of_nodes: int = 0  # All that its nodes have. Only one node asks Slurm for that.
    tasks: Count = 0
    cpus_per_task: Count = 0
    mb_per_node: Count = 0
    mb_per_cpu: Count = 0
    mb_per_gpu: Count = 0
    gpu_option: str = ""  # As in "gpus-per-node=a100:4". Empty for --gres, which `Samples` has.
    shares_gpus: bool = False  # It has shards or a part under MPS.
    began: Time = 0
    time_limit: Time = 0


class Manifest(Versioned):
    """One collector's account of its node. Without hooks each rank has a collector, so `node` can repeat."""

    node: str
    token: str
    state: Literal["running", "collecting", "done", "unused"] = "running"
    heartbeat: Time = 0
    ended: Time = 0  # When the job ended here. Shipping can go on long after that.
    interval: float = 10
    final: bool = False  # Ranks and files will not change any more.
    rejected: str | None = None
    name: str = ""
    alias: str = ""  # The id in an array or a heterogeneous job.
    gpus: int = 0
    ranks: list[RankEntry] = []
    files: list[FileEntry] = []
    notes: list[str] = []
    shipped: dict[str, Shipment] = {}  # By source, so that a restarted collector ships nothing twice.
    answered: list[str] = []
    ending: NodeEnding | None = None
    allocation: Allocation | None = None


class RankLog(Versioned, rename=_AS_STORED):
    job_step: str
    rank: int
    host: str
    started: float
    first_step_at: float
    last_step_at: float
    updated: float
    steps: int
    stalled: float  # In opening and closing windows.
    log: Log
    windows: list[tuple[str, int, int]] = []  # Name, first step and steps recorded.
    facts: Facts = field(default_factory=Facts)
    memory: schema.MemoryLog = field(default_factory=schema.MemoryLog)
    saved_at: float = 0.0  # Its last checkpoint.
    saved_step: int = 0
    command: int = 0  # A checksum of its arguments.


class SampledStack(Struct, array_like=True):
    phase: str  # "start-up", "steps", "pauses" or "end" on the training thread; else "workers" or "others".
    first_step: int  # Of the stretch of ordinary steps that it sums up.
    state: int  # As in `_probe.sampler`.
    seconds: float
    frames: list[int]  # Innermost first.


OptionKind = Literal[
    "batch",
    "evaluation batch",
    "workers",
    "optimizer",
    "cache",
    "evaluation",
    "logging",
    "progress bar",
    "mixed precision",
    "solver",
]


class LibraryOption(Struct, array_like=True, frozen=True):
    """An argument of a library's function or class, and the lines of that."""

    kind: str  # An OptionKind. A later release may know more.
    name: str
    owner: str
    path: str
    first: int
    last: int

    def reaches(self, frame: Frame) -> bool:
        return frame[0] == self.path and self.first <= frame[1] <= self.last


class Lines(Struct, array_like=True, frozen=True):
    """Of a file of the user's."""

    path: str
    first: int
    last: int

    def reaches(self, frame: Frame) -> bool:
        return frame[0] == self.path and self.first <= frame[1] <= self.last


class SourceLoop(Lines, frozen=True):
    """A loop or a comprehension."""

    takes_items: bool  # It does more than count its turns, or call each layer.
    is_independent: bool  # No turn reads what an earlier one wrote.


class SameInputs(Lines, frozen=True):
    """A statement that gets the same values in each call of its function, or in each turn of its loop."""

    calls: tuple[str, ...] = ()  # If there are any, that holds only for its calls of these functions.


class StackSamples(Versioned):
    """A file in profiles/: one rank with its helpers, or the Pythons of one task that make no steps."""

    frames: list[Frame] = []
    stacks: list[SampledStack] = []
    mentions: list[tuple[str, Frame]] = []  # Lines of the user's that throw a switch, such as "anomaly".
    options: list[LibraryOption] = []
    loops: list[SourceLoop] = []  # Those around the frames.
    same_inputs: list[SameInputs] = []  # Likewise.


class PrivateTexts(Versioned):
    """A file in private/, which only the job's owner can read unless the site sets `share_source`."""

    lines: dict[str, dict[int, str]] = {}  # By path and number.
    # Likewise, the lines around those that samples fell on, with their indentation. The archived page has none.
    context: dict[str, dict[int, str]] = {}
    messages: dict[str, str] = {}  # Of exceptions, by the name that a public record gives each.
    arguments: dict[str, list[str]] = {}  # By job step: the script and its arguments, without secrets.


class GpuSample(Struct, array_like=True):
    busy: float | None  # Percent. None where the driver cannot say, as under MIG.
    memory: int | None
    watts: float | None
    throttled: str


class GpuActivity(Struct, array_like=True):
    """Percentages from NVML's GPM, over a moment. None where the driver cannot say."""

    time: float
    sm: float | None
    tensor: float | None
    dram: float | None


class NodeSample(Struct, array_like=True):
    time: float
    cores: float
    memory: int
    read_rate: float
    write_rate: float
    gpus: list[GpuSample]


class Samples(Versioned):
    node: str
    cpus: int = 0
    gpus: list[str] = []
    gres: str = ""  # The batch script's --gres.
    points: list[NodeSample] = []
    # Times, with `memory` less mapped files and shared pages. Apart, since programs unpack a point's six columns.
    held: list[tuple[float, int]] = []
    activity: dict[str, list[GpuActivity]] = {}  # By UUID, for the GPUs that have GPM.
    core_speed: tuple[float, float] | None = None  # FLOP/s and bytes a second, where the job trains on CPUs.
    peak_memory: int = 0  # The highest sum of the processes' own peaks. 0 is "not measured".
    least_shared_memory: int = 0  # On the whole node, as is its growth.
    shared_memory_growth: int = 0


class RankStacks(Struct, rename=_AS_STORED):
    job_step: str
    rank: int
    host: str
    steps: int
    step_age: float
    threads: list[list[Frame]]  # The training thread first; in each, the innermost frame first.
    where: str
    stale: bool = False
    holds_gil: bool = False  # Or is stopped: the probe's thread did not run.
    dumps: list[Dump] | None = None  # Of torch's flight recorders. None where the rank gave none.


class Stacks(Versioned):
    taken: float
    stalled: bool
    ranks: list[RankStacks]


class JobRequest(Versioned, rename=_AS_STORED):
    """A request to a running job: for fresh progress and stacks, and with `first`, for a window."""

    kind: Literal["look", "asked", "slowdown"]
    made: float
    job_step: str = ""
    first: int = 0
    spec: str = ""
