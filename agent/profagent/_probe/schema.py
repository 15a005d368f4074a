"""The files that the probe reads from and writes to the spool. The collector decodes them with these same classes.

A job keeps the probe that it began with across an upgrade, so a field may be added, with a default, and never renamed.
Times are in seconds, and training steps count from 1.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple

FORMAT = 1

# Why a window ended. "size" is the site's bound on its cost, and "memory" is the job's own memory limit.
ALL_STEPS, TIME, SIZE, MEMORY = "steps", "time", "size", "memory"
EXIT, SIGTERM, GAVE_WAY, GRAPH_CAPTURE, FAULT = "exit", "sigterm", "gave-way", "graph-capture", "fault"
SWAP, THREAD_ENDED = "swap", "thread-ended"
DRIVER = "driver"  # Why one did not open: it would have started a GPU's driver.
DISCARDED = "discarded"  # It leaves no trace.
SHAPES = "shapes"  # The kind and the name of the extra step that is recorded for its operators' shapes.


def _known_keys(kind: Any, values: dict[str, Any]) -> dict[str, Any]:
    """A newer collector or wrapper may write more."""
    return {key: value for key, value in values.items() if key in kind.__dataclass_fields__}


@dataclass
class PlannedWindow:
    """In plan.json, and alone in a file of requests/."""

    kind: str  # "planned", "timed", "asked", "slowdown", "replacement" or "shapes".
    first: int  # 0 for a timed window, which belongs to a job without steps.
    steps: int
    seconds: int
    ranks: list[list[int]] | None = None  # Ranges, each with both ends.
    shapes: bool = False
    stack: bool = False
    memory: bool = False
    asked: bool = False  # The user gave `seconds=`, so a timed window opens sooner.
    step: str = ""  # The job step that a request is meant for.

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> PlannedWindow:
        return cls(**_known_keys(cls, values))


@dataclass
class SpoolRoom:
    unshipped: list[str]  # Patterns for the traces that wait on this node.
    most: float
    least_free: float


@dataclass
class Plan:
    """plan.json."""

    recorder: str
    windows: list[PlannedWindow]
    timed: PlannedWindow | None
    most_windows: int
    room: SpoolRoom
    window_bytes: float
    stall_seconds: float
    most_growth: float = 1.0  # Of those two, with memory that the job was granted and does not use.
    memory_lines: bool = False

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> Plan:
        plan = cls(**_known_keys(cls, values))
        plan.windows = [PlannedWindow.from_json(window) for window in values["windows"]]
        plan.timed = values["timed"] and PlannedWindow.from_json(values["timed"])
        plan.room = SpoolRoom(**values["room"])
        return plan


@dataclass
class WindowState:
    """Its trace is NAME.json, beside state.json."""

    name: str
    kind: str  # As planned, or "script" for a trace that the script's own profiler exported.
    opened: float
    closed: str = ""  # Why it ended; empty while it is open.
    first: int = 0
    steps: int = 0
    done: int = 0


@dataclass
class Facts:
    """What is known of a rank's set-up. A field at its default is unknown."""

    python: str = ""
    torch: str = ""
    runtime: str = ""
    cpus: list[int] = field(default_factory=list)
    threads: int = 0
    backend: str = ""
    accelerator: str = ""
    device: str = ""
    device_uuid: str = ""
    compute_major: int = 0
    device_bytes: int = 0
    peak_device_bytes: int = 0
    peak_host_bytes: int = 0
    trains: bool | None = None  # False where the model is only called, as in a server.
    dtype: str = ""
    loader_workers: int | None = None
    pin_memory: bool | None = None
    persistent_workers: bool | None = None
    batch_size: int | None = None
    prefetch_factor: int | None = None
    worker_cpus: list[int] = field(default_factory=list)  # The cores that the loader's workers may use.
    autocast: str = ""  # "off", or the number format.
    tf32_products: bool | None = None
    bf16_products: bool | None = None  # Products in float32 may round to bfloat16, on CPUs.
    tf32_convolutions: bool | None = None
    cudnn_benchmark: bool | None = None
    anomaly_detection: bool | None = None
    optimizer: str = ""  # Its class.
    optimizer_mode: str = ""  # "fused", "foreach" or "loop".
    compiled: bool | None = None
    wrapper: str = ""  # "none", "DDP", "FSDP", "DataParallel", "DeepSpeed" or "pipeline".
    ranks_to_a_batch: int = 0  # Those that work on the same items, as under tensor parallelism.
    micro_batches: int = 0  # Calls of the model in one step.
    single_calls: int = 0  # Likewise, of a fixed model beside it that is given only a few items each time.
    gpu_at_hand: bool | None = None  # Outside Slurm: whether the machine has a GPU that this torch could use.
    fabric: str = ""  # Under NCCL, the node's InfiniBand or Slingshot is "used" or "unused", or there is "none".
    channels_last: bool | None = None  # Of the convolutions' weights. None without any.
    long_filters: bool | None = None  # One of those has few channels and a long side, as for text or EEG.
    filters_in_3d: bool = False
    environments: str = ""  # The library of them that is loaded, as for reinforcement learning.
    parameters: int = 0  # Of the model, on this rank.
    trained_parameters: int = 0
    unlearned_parameters: int = 0  # Of all modules: those that no optimizer holds.
    needless_gradient_share: float = 0.0  # Of the weights that get a gradient, those that nothing updates.
    needless_backward: bool = False  # Those are whole models whose inputs need no gradient either, as a teacher is.
    inputs_need_gradients: bool = True  # Of some model. Known only where there are needless gradients.
    cleared_gradient_share: float = 0.0  # Of the weights that learn: a model's whose gradients are cleared unused.
    model_device: str = ""  # The kind of device that holds the parameters.
    cores: int = 0  # The whole ones among `cpus`, within any quota. Known only where the model is on the CPU.
    cpu_has_bf16: bool | None = None  # Known only for x86.
    records_gradients: bool | None = None  # In the latest call of the model that was looked at.
    inputs_change: bool | None = None  # On CPUs: whether steps give the model different values.
    sparse_side: int = 0  # Of a dense square matrix, nearly all zeros, that the model is given or holds.
    variables: dict[str, str] = field(default_factory=dict)  # Those of a fixed list that are set.

    def known(self) -> dict[str, Any]:
        unknown = vars(Facts())
        return {name: value for name, value in vars(self).items() if value != unknown[name]}

    def updated(self, other: Facts) -> Facts:
        return Facts(**{**vars(self), **other.known()})


class Bucket(NamedTuple):
    """Sums over the steps from `first` on that profiling did not disturb."""

    first: int
    steps: int
    wall: float
    loader: float
    paused: float
    hidden: float = 0.0  # The part of `loader` in which the device had work.
    passes: int = 0  # Backward passes.

    @property
    def step_time(self) -> float:
        return (self.wall - self.paused) / self.steps

    @property
    def pass_time(self) -> float:
        """A step that accumulates over more batches is longer by right."""
        return (self.wall - self.paused) / max(self.steps, self.passes)


class Recorded(NamedTuple):
    """A step in a window, or the one after it. `wall` is without a pause."""

    step: int
    wall: float
    loader: float
    hidden: float = 0.0
    passes: int = 0
    paused: float = 0.0


class DeviceUse(NamedTuple):
    """The stack samples of ordinary steps, by whether the device had work."""

    busy: float = 0.0
    idle: float = 0.0


class Items(NamedTuple):
    """What the model was given in one step."""

    step: int
    samples: int
    tokens: int  # Without padding. 0 where the input is neither text nor a sequence.
    padding: int
    elements: int = 0  # Of the main input, so a change shows a change of its shape.
    batch: int = 0  # The loader's, where one of its items is several samples, such as the nodes of a graph.


class CpuUse(NamedTuple):
    """Sums over some of the steps."""

    steps: int = 0
    wall: float = 0.0
    user: float = 0.0  # CPU time of all threads, outside the kernel.
    running: float = 0.0  # CPU time of the training thread.
    queued: float = 0.0  # The training thread was ready to run, and had no core.
    system: float = 0.0  # The part of `running` inside the kernel.
    faults: float = 0.0  # The pages that the kernel mapped for that thread.


@dataclass
class Garbage:
    """Python's collections, during so many of the steps. With the device's clock, only what the device waited for."""

    steps: int = 0
    seconds: float = 0.0
    calls: int = 0  # Of gc.collect.
    called_seconds: float = 0.0  # The part of `seconds` in those.
    stack: list[tuple[str, int, str]] = field(default_factory=list)  # Of the latest call.


class WorkerRestarts(NamedTuple):
    """Later epochs for which a loader started its workers anew, and the waits for that, up to a first batch."""

    epochs: int = 0
    seconds: float = 0.0

    def plus(self, other: WorkerRestarts) -> WorkerRestarts:
        return WorkerRestarts(self.epochs + other.epochs, round(self.seconds + other.seconds, 4))


WARM_UP, SUSPENDED, LOADING = "warm-up", "suspended", "loading"


@dataclass
class Loader:
    """The DataLoaders that one line made."""

    made_at: list[tuple[str, int, str]]  # Innermost first.
    workers: int
    pinned: bool
    persistent: bool
    epochs: int = 0
    batches: int = 0
    waited: float = 0.0
    # Mean seconds for a batch: CPU time and sleep in making it, and CPU time in taking it from the loader.
    computing: float | None = None
    sleeping: float = 0.0
    taking: float = 0.0
    timed: int = 0
    tensors: int = 0  # In a batch. A worker hands each over by itself.
    on_device: bool = False  # One of those is.
    is_stream: bool = False  # Its dataset is iterable.
    batch_size: int = 0
    read: int = 0  # Bytes, from files, for a batch.
    size: int = 0  # Bytes in a batch's tensors.
    paused: float = 0.0  # The part of `waited` that lies in pauses, as for validation.
    restarts: WorkerRestarts = field(default_factory=WorkerRestarts)  # In those. The log's own are of ordinary steps.
    objects: int = 0  # So many DataLoaders gave its epochs. 0 is unknown.
    datasets: int = 0  # Likewise.
    finished: int = 0  # Epochs that were read to their end.
    first_wait: float = 0.0  # For an epoch's first batch to be made, even by workers that stay.


@dataclass
class Pause:
    """Steps that were far longer than their neighbours, and by how much."""

    cause: str  # WARM_UP, SUSPENDED, LOADING, or empty for those that the stack samples must explain.
    count: int
    seconds: float
    # Probes that judged pauses themselves gave other causes too, and these.
    where: str = ""
    stack: list[tuple[str, int, str]] = field(default_factory=list)


class PausedIn(NamedTuple):
    """A function that held a notable part of so many pauses."""

    path: str
    function: str
    pauses: int
    seconds: float
    steps: tuple[int, ...] = ()  # The latest few of them.


@dataclass
class RepeatedLayer:
    """The calls of a module, in one step, whose results it had computed before."""

    name: str
    called_at: list[tuple[str, int, str]]  # The user's line, if there is one.
    calls: int
    seconds: float
    in_every_step: bool  # Otherwise it had computed them earlier in that step.
    learns: bool  # They have a backward pass.


@dataclass
class Log:
    buckets: list[Bucket] = field(default_factory=list)
    disturbed: list[Recorded] = field(default_factory=list)
    pauses: list[Pause] = field(default_factory=list)
    paused_in: list[PausedIn] = field(default_factory=list)
    savers: list[tuple[str, str]] = field(default_factory=list)  # The user's functions that have saved tensors.
    trials: list[int] = field(default_factory=list)  # The steps at which another model or optimizer took over.
    spoiled_windows: list[str] = field(default_factory=list)  # Those with a pause, or from before the count began anew.
    items: list[Items] = field(default_factory=list)  # Of some steps, which lie ever further apart.
    cpu: CpuUse = field(default_factory=CpuUse)
    early_cpu: CpuUse = field(default_factory=CpuUse)  # Before any window, which changes how the heap lies.
    garbage: Garbage = field(default_factory=Garbage)
    restarts: WorkerRestarts = field(default_factory=WorkerRestarts)
    paused_after_restarts: float = 0.0  # Seconds of the pauses that lie in those epochs' first steps.
    loaders: list[Loader] = field(default_factory=list)
    optimizer_made_at: list[tuple[str, int, str]] = field(default_factory=list)
    model_made_at: list[tuple[str, int, str]] = field(default_factory=list)
    model_called_at: list[tuple[str, int, str]] = field(default_factory=list)
    unlearned_made_at: list[tuple[str, int, str]] = field(default_factory=list)  # The model with needless gradients.
    cleared_pass_at: list[tuple[str, int, str]] = field(default_factory=list)  # Some of its gradients go unused.
    single_calls_at: list[tuple[str, int, str]] = field(default_factory=list)
    evaluates_at: tuple[str, int, str] | None = None  # Where it runs the model on the same data, without gradients.
    # Calls that get the same tensors in each step, and record no gradient: the function's frame, and its caller's.
    repeated: list[list[tuple[str, int, str]]] = field(default_factory=list)
    repeated_layers: list[RepeatedLayer] = field(default_factory=list)
    followed_seconds: float = 0.0  # All of the calls of models in that step.
    by_device: bool = False  # The steps were timed by the device's clock.
    device: DeviceUse = field(default_factory=DeviceUse)
    waits: list[float] = field(default_factory=list)  # For batches, in each of the first steps. Buckets hide bursts.


class MemoryPoint(NamedTuple):
    """The least bytes that were held from this time and step on, until the next point."""

    time: float
    step: int
    host: int
    device: int
    skipped: int = 0  # Steps so far, around windows, whose change of host memory is left out.


PARAMETERS, GRADIENTS, OPTIMIZER_STATE = "parameters", "gradients", "optimizer state"
ACTIVATIONS, OTHER_TENSORS, PREPARATION = "activations", "other tensors", "freed before the first step"


@dataclass
class Holder:
    """The tensors of one kind that one line made, inside one class of module."""

    kind: str
    stack: list[tuple[str, int, str]] = field(default_factory=list)  # From the user's line outwards.
    module: str = ""  # The innermost class.
    layer: str = ""  # The outermost class that the model repeats.
    bytes: int = 0


@dataclass
class Census:
    """Who held one GPU's memory at one moment."""

    step: int = 0
    gpu: str = ""  # Its UUID.
    capacity: int = 0
    limit: int = 0  # What torch may use, where the job has set that.
    reserved: int = 0  # By torch's allocator.
    outside: int = 0  # Contexts, libraries and other processes.
    holders: list[Holder] = field(default_factory=list)
    curve: list[list[int]] = field(default_factory=list)  # Over the step: a row has each holder's bytes.
    activations: int = 0  # Their number, and the size of the largest.
    largest: int = 0
    samples: int = 0  # In one call of the model, as are the elements of its main input.
    elements: int = 0
    batch: int = 0  # As in Items.
    trained: int = 0  # Bytes of the parameters that get gradients.
    is_narrow: bool = False  # The model computes in 16 bits or fewer.
    # The rest is known only where memory ran out.
    wanted: int = 0
    phase: str = ""  # "forward", "evaluation" (with gradients on), "inference", "backward" or "optimizer".
    progress: float = 0.0  # The share of the forward pass that was done, or 0.
    state_to_come: int = 0  # What the optimizer makes in its first step.
    expandable: bool = False


@dataclass
class DeviceMemory:
    peak: Census | None = None  # At the fullest moment of a step that was followed.
    ran_out: Census | None = None  # The latest time, which the job may have survived.
    floors: list[tuple[int, int]] = field(default_factory=list)  # Some steps, and the bytes that each left behind.
    contexts: dict[str, int] = field(default_factory=dict)  # The GPUs that it has touched, and what it reserves there.
    most_reserved: int = 0
    early_peak: int = 0  # The bytes of tensors, before a model was first called.
    retries: int = 0  # The allocator gave its whole cache back, to make room.
    failures: int = 0


@dataclass
class MemoryLog:
    points: list[MemoryPoint] = field(default_factory=list)
    host_room: int = 0  # Bytes that were free under the tightest limit at `room_at`.
    room_at: float = 0.0
    device: DeviceMemory = field(default_factory=DeviceMemory)


ALL_CHILDREN = 0  # In place of a pid.


@dataclass
class Failed:
    """A file in failures/: the exception or the exit code that ended a Python, or one of its threads."""

    pid: int
    task: str
    at: float
    in_thread: bool = False
    exit_code: int = 1
    type: str = ""
    message: str = ""  # Private.
    line_text: str = ""  # Private: the innermost line that is the user's.
    stack: list[tuple[str, int, str]] = field(default_factory=list)  # Innermost first.
    memory: str = ""  # "host" or "device", where that ran out.
    second_hand: bool = False  # It only says that another process died or stopped answering.
    timed_out: bool = False  # Of those: it gave up waiting, so the other may still be alive.
    children: list[tuple[int, int]] = field(default_factory=list)  # A launcher's: pid, and code or minus a signal.
    is_child: bool = False  # Another Python of the job started it.
    process: str = ""  # Its folder in processes/.
    rank: int | None = None
    steps: int = 0
    trained: bool = False  # It was this thread that made the steps.


DUMP_WANTED, DUMP_FILE = "dump_wanted", "flight_record.json"  # Beside state.json. The collector makes the first.


@dataclass
class FlightRecord:
    dumps: list[str]  # torch's own JSON, from each of its flight recorders.
    members: dict[str, list[int]]  # The ranks of each process group, by its name.


@dataclass
class ProcessState:
    """state.json, in a folder of each process that imported torch."""

    pid: int
    task: str  # JOB_STEP.NUMBER
    started: float
    updated: float = 0.0
    format: int = FORMAT
    wrap: str = ""  # The folder of the wrapper that put it under a vendor tool.
    in_container: bool = False
    rank: int = 0
    world: int = 0
    declared: bool = False  # A launcher gave it its rank. Otherwise `rank` is only its Slurm task's number.
    can_dump: bool = False  # It has made a process group, with a torch that dumps its flight recorder as JSON.
    steps: int = 0
    first_step_at: float = 0.0
    last_step_at: float = 0.0
    stalled: float = 0.0  # In opening and closing windows.
    windows: list[WindowState] = field(default_factory=list)
    shapes: WindowState | None = None  # The one step that was recorded only for its operators' shapes.
    command: int = 0  # A checksum of its arguments, which shows whether ranks run the same.
    log: Log = field(default_factory=Log)
    facts: Facts = field(default_factory=Facts)
    visible_gpus: list[str] = field(default_factory=list)  # UUIDs.
    stacks: list[list[tuple[str, int, str]]] = field(default_factory=list)  # The training thread's comes first.
    where: str = ""
    ended: str = ""
    crashed: bool = False
    memory: MemoryLog = field(default_factory=MemoryLog)
    saved_at: float = 0.0  # Its last checkpoint.
    saved_step: int = 0
    arguments: list[str] = field(default_factory=list)  # Private, and may hold secrets. The script comes first.
    # Why windows are missing.
    stood_down: str = ""
    fault: str = ""
    no_room: bool = False
    not_opened: str = ""  # SIZE, MEMORY or DRIVER.
    due_in_graph: bool = False
    uncopied: int = 0  # Traces of the script's own that were past the site's limits.
