"""A finding, and the helpers for its figures and words."""

from collections.abc import Callable, Iterable
from statistics import median_low
from typing import Literal

from msgspec import Struct

from .._measure.evidence import Evidence
from .._measure.stragglers import ENOUGH_STEPS
from .._measure.summary import Cost, Summary
from .._text import duration, name_ranks

NOTABLE_SHARE = 0.1  # Of a step. A smaller cost is seldom worth a change to the code.


class Finding(Struct, kw_only=True):
    rule: str = ""  # Filled in with the name of the finding's module.
    cause: str
    title: str
    message: str
    fix: str
    ranks: list[int] = []
    hosts: list[str] = []
    step_share: float | None = None  # The most that the fix can save, as a share of a steady step.
    lost_share: float | None = None  # The same as a share of the job's whole time. Derived if `step_share` is given.
    gpu_hours: float | None = None
    confidence: Literal["high", "low"] = "high"


def in_every_step(
    evidence: Evidence, share: float | None, *, cause: str, title: str, message: str, fix: str
) -> Finding:
    """A finding from the window that concerns all ranks, and can save this share of a step."""
    return Finding(
        cause=cause,
        ranks=all_ranks(evidence),
        step_share=share,
        confidence=confidence(evidence),
        title=title,
        message=message,
        fix=fix,
    )


def typical(summaries: Iterable[Summary], value: Callable[[Summary], float]) -> float:
    """The lower median over ranks. What is true of only a few ranks is left to the straggler rule."""
    return median_low([value(each) for each in summaries] or [0.0])


def cost_share(evidence: Evidence, cost: type[Cost]) -> float | None:
    """The cost's share of a step on a typical rank. None where no rank has measured it."""
    shares = [section.ms / summary.split.total for summary, section in evidence.sections(cost)]
    return median_low(shares) if shares else None


def all_ranks(evidence: Evidence) -> list[int]:
    return sorted(evidence.hosts)


def confidence(evidence: Evidence) -> Literal["high", "low"]:
    return "high" if typical(evidence.usable, lambda each: each.step_count) >= ENOUGH_STEPS else "low"


def of_step(evidence: Evidence, share: float) -> str:
    """'34% of a step (60 ms)'."""
    whole = "a step" if evidence.usable[0].step_count else "the window"
    return f"{share:.0%} of {whole} ({ms(share * typical(evidence.usable, lambda each: each.split.total))})"


def ms(milliseconds: float) -> str:
    return duration(milliseconds / 1000)


def who(evidence: Evidence, ranks: list[int]) -> str:
    hosts = sorted({host for rank in ranks if (host := evidence.hosts.get(rank))})
    return name_ranks(ranks) + (f" on {', '.join(hosts)}" if 0 < len(hosts) <= 3 else "")


def device_word(evidence: Evidence) -> str:
    return "HPU" if is_gaudi(evidence) else "GPU"


def is_gaudi(evidence: Evidence) -> bool:
    return evidence.facts.accelerator == "hpu" or any(each.engines for each in evidence.ranks[:1])
