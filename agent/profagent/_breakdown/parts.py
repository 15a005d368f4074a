"""A part of a job's time, and the ways to divide one so that its parts always add up."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from enum import Enum

from .._measure import profile
from .._measure.profile import Sample
from .._records.places import Place


class Use(Enum):
    """What time went to. The value is what a report calls it; summaries store the name."""

    JOB = "job"
    BEFORE_PYTHON = "before Python"
    START_UP = "start-up"
    STEPS = "steps"
    PAUSES = "pauses"
    PROFILING = "profiling"
    TAIL = "after the last step"
    AFTER_PYTHON = "after Python"
    PROGRAM = "a program without steps"
    CODE = "code"  # A piece of the three above that have samples.
    UNEXPLAINED = "unexplained"

    WORK = "the device works"
    MATRIX = "matrix work"
    OTHER_WORK = "other operators"
    FP64 = "work in fp64"
    FP32 = "matrix work in fp32"
    TF32 = "matrix work in TF32"
    NORMS = "normalisations and activations"
    UNALIGNED = "matrix work of unaligned sizes"
    FALLBACK = "fallback kernels"
    MATH_ATTENTION = "attention's math backend"
    ATTENTION_BY_HAND = "attention written by hand"
    NORM_BY_HAND = "normalisations written by hand"
    POINTWISE = "chains of pointwise kernels"
    LAYOUT = "layout conversions"
    OPTIMIZER = "optimizer"
    UNFUSED_OPTIMIZER = "unfused optimizer"
    NAN_CHECKS = "checks for NaNs"
    BENCHMARK = "cuDNN's benchmark"
    GAPS = "gaps between operators"
    LARGE_STEPS = "steps with more work"

    RANKS = "waits for other ranks"
    LATE_RANK = "a late rank"
    UNEVEN = "uneven work"
    OTHERS_BATCHES = "other ranks' data loaders"
    TRANSFER = "communication"
    BUBBLE = "pipeline bubble"
    OTHER_DEVICE = "waits for another device"

    HOST = "waits for the host"
    LOADER = "data loader"
    WORKER_STARTS = "starting loader workers"
    HOST_CODE = "host code"
    LAUNCHES = "launching kernels"
    READS = "after reading a result"
    ALLOCATOR = "allocator calls"
    PLANS = "cuDNN's plans"
    OPTIMIZER_WAIT = "the optimizer's host code"
    BETWEEN_STEPS = "between marked steps"
    COMPILING = "compiling"
    CALLED_GARBAGE = "gc.collect()"
    GARBAGE = "garbage collection"
    NO_CORE = "waits for a core"
    SYSTEM = "system time"
    NO_REQUESTS = "waits for requests"

    COPIES = "copies"
    TINY_COPIES = "copies of a few bytes"
    PAGEABLE_UPLOADS = "uploads from pageable memory"
    UPLOADS = "uploads"
    DOWNLOADS = "downloads"
    DEVICE_COPIES = "copies on the device"

    PAUSE = "pause"
    FEEDING = "a phase that feeds training"
    SLOW_STEPS = "slow steps"
    AFTER_WORKER_STARTS = "slow steps after workers start"
    SUSPENDED = "suspended"


_USEFUL = (Use.WORK, Use.LARGE_STEPS)


@dataclass(eq=False)
class Part:
    use: Use
    seconds: float
    name: str = ""
    parts: list["Part"] = field(default_factory=list)
    where: Place | None = None
    samples: list[Sample] = field(default_factory=list)  # They say at which lines it passed, not how long it was.
    ranks: list[int] = field(default_factory=list)  # Those that cause it. Empty for all.
    count: int = 0  # How often it happened, where that is known.
    detail: str = ""  # A cause, an activity or an operator, by its use.
    is_sure: bool = True  # Its size is measured, and not only bounded.

    def __post_init__(self) -> None:
        self.name = self.name or self.use.value
        self.where = self.where or profile.hottest(self.samples)

    def walk(self) -> Iterator["Part"]:
        yield self
        for each in self.parts:
            yield from each.walk()

    def leaves(self, *uses: Use) -> list["Part"]:
        """All of them, or those that are of these uses or lie in a part that is."""
        if not uses or self.use in uses:
            return [each for each in self.walk() if not each.parts]
        return [leaf for each in self.parts for leaf in each.leaves(*uses)]

    def useful(self) -> list["Part"]:
        return self.leaves(*_USEFUL)

    def resize(self, seconds: float) -> "Part":
        scale = seconds / self.seconds if self.seconds else 0.0
        for each in self.walk():
            each.seconds *= scale
        self.seconds = seconds
        return self


def total(parts: Iterable[Part]) -> float:
    return sum(each.seconds for each in parts)


def group(use: Use, parts: Iterable[Part], name: str = "") -> Part:
    kept = [each for each in parts if each.seconds > 0]
    return Part(use, total(kept), name, kept)


def in_proportion(seconds: float, parts: Iterable[Part]) -> list[Part]:
    kept = [each for each in parts if each.seconds > 0]
    whole = total(kept)
    return [each.resize(seconds * each.seconds / whole) for each in kept]


class Pool:
    """Time that is yet to be divided. What is known best takes its part first."""

    def __init__(self, seconds: float) -> None:
        self.left = max(0.0, seconds)

    def take(self, part: Part) -> Part:
        part.resize(max(0.0, min(part.seconds, self.left)))
        self.left -= part.seconds
        return part

    def rest(self, parts: Iterable[Part], otherwise: Use = Use.UNEXPLAINED) -> list[Part]:
        """All that is left, in the proportions of these parts."""
        found, self.left = in_proportion(self.left, parts) or [Part(otherwise, self.left)], 0.0
        return found


def carve(root: Part, donors: Iterable[Part], wanted: Part) -> None:
    """Gives `wanted` its time out of these leaves, in their order. It stands beside each leaf that it took from."""
    pool, parents = Pool(wanted.seconds), {child: each for each in root.walk() for child in each.parts}
    for donor in donors:
        if seconds := pool.take(Part(wanted.use, donor.seconds)).seconds:
            siblings, donor.seconds = parents[donor].parts, donor.seconds - seconds
            own = next((each for each in siblings if each.use == wanted.use), None)
            if own is None:
                siblings.append(own := replace(wanted, seconds=0.0))
            own.seconds += seconds
            siblings[:] = [each for each in siblings if each.seconds > 0]
