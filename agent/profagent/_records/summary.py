"""What is kept of one rank's window, so that a report need not read its trace. Times are in milliseconds."""

from typing import Any

from msgspec import Struct, field

from .archived import Facts, Versioned
from .places import Place

PARTS = ("compute", "communication", "copies", "loader", "host", "idle")


class Split(Struct):
    """A step, from the device's side if there is one. The parts add up to the step."""

    compute: float = 0.0
    communication: float = 0.0  # Only what compute does not hide.
    copies: float = 0.0
    loader: float = 0.0  # Only while the device has nothing to do.
    host: float = 0.0
    idle: float = 0.0  # The trace shows nothing running, although the host is not known to be at fault.

    @property
    def total(self) -> float:
        return self.compute + self.communication + self.copies + self.loader + self.host + self.idle

    def share(self, part: str) -> float:
        return float(getattr(self, part)) / self.total if self.total else 0.0


class Step(Struct):
    number: int
    ms: float
    split: Split


class DeviceTimes(Struct):
    """From a device's first event to its last, whatever the steps."""

    span_ms: float
    compute_ms: float
    communication_ms: float
    exposed_communication_ms: float
    memory_ms: float
    idle_ms: float


class Device(DeviceTimes):
    """One of a rank's several devices."""

    id: int
    split: Split


class Total(Struct, array_like=True):
    """All calls of one kernel or operator in the window's steady part."""

    name: str
    calls: int
    ms: float


class Function(Struct, array_like=True):
    """All calls of one of the user's own functions. Its times leave out the user's other functions that it calls."""

    path: str
    line: int
    function: str
    calls: int
    host_ms: float
    python_ms: float  # The part of `host_ms` outside operators.
    device_ms: float  # Of what it launched.


class Collective(Struct):
    name: str
    calls: int
    ms: float
    bytes: int | None
    gb_per_s: float | None


class OperatorWork(Struct, array_like=True):
    """All calls of one operator in one step."""

    name: str
    flops: float
    bytes: float
    format: str
    calls: float = 0.0
    batch: int = 0  # The commonest first size of its first input, where that has three or more.
    filter_bytes: float = 0.0  # Of `bytes`, the weights of a convolution, or of a layer with a bias.
    spanning_flops: float = 0.0  # Of `flops`, those of filters that span a whole side of an input with one channel.
    small_flops: float = 0.0  # Of `flops`, those of calls that compute little, or little for each byte.
    small_bytes: float = 0.0  # Likewise.


class ItemLoop(Struct, array_like=True):
    """Python takes the rows of a tensor one by one."""

    rows: int
    forward: float  # Its share of the operators that the job's code calls.
    backward: float  # Its share of the backward pass's nodes.


class LoopWork(Struct, array_like=True):
    """What a loop of the user's calls in a step."""

    line: int
    function: str
    turns: int  # In its longest run.
    calls: int  # Of operators that no other calls.
    overhead: float  # The share of their time, with that of their gradients, which joining them would save.
    backward: float  # Its share of the backward pass's time.
    operators: list[str]
    is_uniform: bool  # The turns work on the same shapes.
    is_over_weights: bool  # On those of the model's weights.
    own_weights: float = 0.0  # Of the weight tensors that learn, those in layers which only one turn calls.


class Oversized(Struct, array_like=True):
    """A large tensor that the step could do without."""

    cause: str
    shape: list[int]
    shares: dict[str, float]  # Of each operator's work, the part that makes it or uses it.


class Work(Versioned):
    """What a step computes. It is a file in work/, or a part of the summary of a window that has shapes."""

    flops: float
    format_of_most: str
    operators: list[OperatorWork]
    odd_size: int = 0  # The costliest size of a matrix product that is no multiple of 8.
    # Square tensors whose side is no size of any weight, as in a loss over pairs: that side, and their share of bytes.
    squares: tuple[int, float] = (0, 0.0)
    backward_flops: float | None = None  # The part of `flops` in backward passes. None is "not measured".
    job_step: str = ""
    rank: int = 0
    step: int = 0
    item_loops: list[ItemLoop] = []
    oversized: list[Oversized] = []
    repeated_flops: float = 0.0  # The part of `flops` in nodes of a graph that an earlier backward pass has crossed.
    coo_share: float = 0.0  # Of the time of aten::addmm, that with a sparse matrix in COO format.
    loops: list[LoopWork] = []


class Piece(Struct, array_like=True, omit_defaults=True):
    """Time in each step, within one of the parts of a `Split`. No moment is in two pieces."""

    part: str
    use: str  # The name of a `_breakdown.parts.Use`.
    ms: float
    where: Place | None = None
    detail: str = ""


class Signs(Struct, omit_defaults=True):
    """What a window shows of a job's habits."""

    data_parallel: bool = False
    between_stages: bool = False  # Most of its communication is sends and receives.
    reductions: float = 0.0  # Backward passes that reduce, for each step of an optimizer.
    growing_input: int = 0  # The mean length of an input that grows by one token with each call.
    sees_every_kernel: bool = False  # Each launch has its kernel, and none is of a CUDA graph.
    launches_block: bool = False
    copying_ms: float = 0.0  # In the busier direction, whether kernels hide it or not.
    python_calls: float = 0.0  # On CPUs: operators in a step that no other operator calls.
    # Of a step: the device is idle during long operators that never call it, outside and inside the backward pass.
    on_the_cpu_ms: tuple[float, float] = (0.0, 0.0)


class StoredSection(Struct, array_like=True):
    version: int
    fields: dict[str, Any] | None
    error: str = ""


class Summary(Versioned):
    job_step: str = field(default="", name="step")
    window: str = ""
    kind: str = "planned"
    rank: int = 0
    world: int = 0
    host: str = ""
    source: str = ""
    began: float = 0.0
    step_count: int = 0  # Of the steady part, which the totals cover too.
    step_ms: float | None = None
    micro_batches: int = 0  # Of a step, where only a few were recorded. All figures are then scaled to one step.
    steps: list[Step] = []  # Those that findings rest on: without the first, which profiling disturbs most.
    one_time_ms: float | None = None  # What the beginning took beyond ordinary steps. None is "not measured".
    first_batch_ms: float | None = None
    split: Split = field(default_factory=Split)  # Their mean; without steps, the whole steady part.
    # The whole recording, in three: its steady part, which `split` describes, and what came before and after that.
    before_ms: float = 0.0
    steady_ms: float = 0.0
    after_ms: float = 0.0
    while_idle: list[Total] = []  # What the host did in `split.host`, by outermost operator or range. `ms` is per step.
    device: DeviceTimes | None = None  # With several devices, this and the split are means of those that work.
    devices: list[Device] = []  # Only where there are several.
    peer_wait_ms: float = 0.0  # The piece of `split.idle` in which another of the rank's devices works.
    counts: dict[str, int] = {}
    engines: dict[str, float] = {}  # Gaudi: the share of time that each kind of engine is busy.
    operators: list[Total] = []  # By their own time on the host.
    kernels: list[Total] = []
    device_operators: list[Total] | None = None  # By the time of what they launched. None is "not measured".
    collectives: list[Collective] = []
    functions: list[Function] = []  # Where the trace has Python frames.
    work: Work | None = None  # Where it has shapes.
    pieces: list[Piece] = []
    signs: Signs = field(default_factory=Signs)
    facts: Facts = field(default_factory=Facts)

    # What limits the trust in these figures.
    expects_device: bool = False
    device_sign: str = ""  # What shows a device whose events profagent cannot read.
    has_launches: bool = True  # Without them, nothing says why a device is idle.
    lost_kernels: float = 0.0  # The share of the launches whose kernels are missing.
    start_up_ms: float = 0.0  # One-time work at the beginning, which was left out.
    spoiled_by: str = ""  # "lost kernels" or "start-up", where too little is left to judge.
    captures_graphs: bool = False  # The window shows CUDA graphs being captured, and not the work that replays them.
    inflated: bool = False
    repairs: int = 0
    cut_off: bool = False

    # Only read: `older.py` turns what earlier releases stored here into pieces and signs.
    sections: dict[str, StoredSection] = {}
    costs: dict[str, float] = {}
    blocking_call: str = ""
    data_parallel: bool = False


class Block(Struct, array_like=True):
    """Neighbouring short events, merged to keep a timeline small."""

    lane: int
    depth: int
    start: float
    length: float
    events: int
    busy: float
    part: str  # Of the longest.


class Timeline(Versioned):
    """One step. Each span is a lane, a depth in it, a start, a length, a name's index and a part."""

    rank: int
    title: str
    ms: float
    lanes: list[str]
    names: list[str]
    spans: list[tuple[int, int, float, float, int, str]]
    blocks: list[Block] = []
    # Events in too many lanes, or nested too deep. None where only the longest events were kept, cut to the step.
    left_out: int | None = None
    on_device: list[bool] = []  # For each lane.
    step_ms: float | None = None  # On the host. `ms` goes on until the device has done the step's work.
    collectives: list[tuple[str, float, float]] = []  # The step's own: operation and group, start, and end.
    # Of the whole window: an operator's and a kernel's index in `names`, calls, and time. Only the page needs these.
    launched: list[tuple[int, int, int, float]] = []


def to_ms(microseconds: Any) -> float:
    return round(float(microseconds) / 1000, 4)
