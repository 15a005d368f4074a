"""A finding, and the helpers that rules share."""

from collections.abc import Callable, Iterable
from statistics import median_low
from typing import Literal

from msgspec import Struct

from .._text import duration, name_ranks
from .evidence import Evidence
from .summary import Summary

ENOUGH_STEPS = 3


class Finding(Struct, kw_only=True):
    rule: str
    cause: str
    title: str
    message: str
    fix: str
    ranks: list[int] = []
    hosts: list[str] = []
    step_share: float | None = None  # The most that the fix can save of a steady step...
    lost_share: float | None = None  # ...and of the job's whole time.
    gpu_hours: float | None = None
    confidence: Literal["high", "low"] = "high"


def typical(summaries: Iterable[Summary], value: Callable[[Summary], float]) -> float:
    """The lower median over ranks: what is true of only a few is the straggler rule's business."""
    return median_low([value(each) for each in summaries] or [0.0])


def cost_share(evidence: Evidence, cost: str) -> float:
    return typical(evidence.measured, lambda each: getattr(each.costs, cost) / each.split.total)


def all_ranks(evidence: Evidence) -> list[int]:
    return sorted(evidence.hosts)


def confidence(evidence: Evidence) -> Literal["high", "low"]:
    return "high" if typical(evidence.measured, lambda each: each.step_count) >= ENOUGH_STEPS else "low"


def of_step(evidence: Evidence, share: float) -> str:
    """'34% of a step (60 ms)'."""
    whole = "a step" if evidence.measured[0].step_count else "the window"
    return f"{share:.0%} of {whole} ({ms(share * typical(evidence.measured, lambda each: each.split.total))})"


def ms(milliseconds: float) -> str:
    return duration(milliseconds / 1000)


def who(evidence: Evidence, ranks: list[int]) -> str:
    hosts = sorted({host for rank in ranks if (host := evidence.hosts.get(rank))})
    return name_ranks(ranks) + (f" on {', '.join(hosts)}" if 0 < len(hosts) <= 3 else "")


def device_word(evidence: Evidence) -> str:
    return "HPU" if is_gaudi(evidence) else "GPU"


def is_gaudi(evidence: Evidence) -> bool:
    return evidence.facts.accelerator == "hpu" or any(each.engines for each in evidence.ranks[:1])
