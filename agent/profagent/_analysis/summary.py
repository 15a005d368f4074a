"""What is kept of one rank's window: a few kB, from which every finding is made. Times are in milliseconds."""

from msgspec import Struct, field

from .._archive.records import Facts, Versioned

PARTS = ("compute", "communication", "copies", "loader", "host", "idle")


class Split(Struct):
    """A step, from the device's side if there is one. The parts add up to the step."""

    compute: float = 0.0
    communication: float = 0.0  # Only what compute does not hide.
    copies: float = 0.0
    loader: float = 0.0  # Only while the device has nothing to do.
    host: float = 0.0
    idle: float = 0.0  # Work was queued, yet nothing ran that the trace shows.

    @property
    def total(self) -> float:
        return self.compute + self.communication + self.copies + self.loader + self.host + self.idle

    def share(self, part: str) -> float:
        return float(getattr(self, part)) / self.total if self.total else 0.0


class Step(Struct):
    number: int
    ms: float
    split: Split


class Device(Struct):
    span_ms: float
    compute_ms: float
    communication_ms: float
    exposed_communication_ms: float
    memory_ms: float
    idle_ms: float


class Top(Struct, array_like=True):
    name: str
    calls: int
    ms: float


class Collective(Struct):
    name: str
    calls: int
    ms: float
    bytes: int | None
    gb_per_s: float | None


class Costs(Struct, omit_defaults=True):
    """Per step, like the split, of which each is a piece."""

    blocking_reads: float = 0.0
    pageable_copies: float = 0.0
    fp32: float = 0.0
    compiling: float = 0.0
    host_collectives: float = 0.0
    long_waits: float = 0.0  # Host time in stretches too long to be launch overhead.


class Summary(Versioned):
    step: str = ""
    window: str = ""
    kind: str = "planned"
    rank: int = 0
    world: int = 0
    host: str = ""
    source: str = ""
    began: float = 0.0
    step_count: int = 0
    step_ms: float | None = None
    steps: list[Step] = []  # Those that findings rest on: without the first, which profiling disturbs most.
    split: Split = field(default_factory=Split)  # Their mean; without steps, the whole window.
    costs: Costs = field(default_factory=Costs)
    device: Device | None = None
    expects_device: bool = False
    counts: dict[str, int] = {}
    engines: dict[str, float] = {}  # Gaudi: the share of time that each kind of engine is busy.
    operators: list[Top] = []
    kernels: list[Top] = []
    collectives: list[Collective] = []
    blocking_call: str = ""
    data_parallel: bool = False
    facts: Facts = field(default_factory=Facts)
    inflated: bool = False
    repairs: int = 0
    cut_off: bool = False


class Timeline(Versioned):
    """A typical step. Each span is a lane, a depth in it, a start, a length, a name's index and a part."""

    rank: int
    title: str
    ms: float
    lanes: list[str]
    names: list[str]
    spans: list[tuple[int, int, float, float, int, str]]
