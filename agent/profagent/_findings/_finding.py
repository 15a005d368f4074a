"""A finding, and the helpers for its figures and words."""

from collections.abc import Callable, Iterable
from statistics import fmean, median_low
from typing import Literal

from msgspec import Struct

from .._measure import profile
from .._measure.evidence import Evidence
from .._measure.places import Place
from .._measure.stragglers import ENOUGH_STEPS
from .._measure.summary import Section, Summary
from .._probe import frames
from .._text import duration, name_ranks

NOTABLE_SHARE = 0.1  # Of a step. A smaller cost is seldom worth a change to the code.
LEAST_SAMPLED_SECONDS = 0.5


class Finding(Struct, kw_only=True):
    rule: str = ""  # Filled in with the name of the finding's module.
    cause: str
    title: str
    message: str
    fix: str
    where: Place | None = None  # The line of the user's own code to look at.
    ranks: list[int] = []
    hosts: list[str] = []
    step_share: float | None = None  # The most that the fix can save, as a share of a steady step.
    lost_share: float | None = None  # The same as a share of the job's whole time. Derived if `step_share` is given.
    expected_step_ms: float | None = None  # What today's step, with the same work, would take after the fix.
    gpu_hours: float | None = None
    confidence: Literal["high", "low"] = "high"


def in_every_step(
    evidence: Evidence,
    share: float | None,
    *,
    waiting: bool = False,
    cause: str,
    title: str,
    message: str,
    fix: str,
    where: Place | None = None,
) -> Finding:
    """A finding from the window that concerns all ranks, and can save this share of a step."""
    return Finding(
        cause=cause,
        ranks=all_ranks(evidence),
        step_share=share and in_whole_run(evidence, share, waiting),
        confidence=confidence(evidence),
        title=title,
        message=message,
        fix=fix,
        where=where,
    )


def in_whole_run(evidence: Evidence, share: float, waiting: bool) -> float:
    """What the step log leaves of a share of the window's steps.

    Where those were slower than the run's, the difference is taken to be `waiting`, which the run did not do.
    """
    totals, ranks = evidence.budget, evidence.usable
    if not totals or not totals.step_time or not ranks or not ranks[0].step_count or ranks[0].kind == "slowdown":
        return share
    ratio = typical(ranks, lambda each: each.split.total) / 1000 / totals.step_time
    if evidence.logs[0].log.trials:  # The run's mean is that of other models too.
        ratio = evidence.distortion or 1.0
    if ratio <= 1:
        return share * ratio
    return max(0.0, 1 - (1 - share) * ratio) if waiting and not any(each.inflated for each in ranks) else share


def sampled_share(evidence: Evidence, *activities: str) -> float | None:
    """Of the whole run's steps. None with too few stack samples."""
    steps = evidence.profile.steps
    if (whole := profile.total(steps)) < LEAST_SAMPLED_SECONDS:
        return None
    return profile.total(each for each in steps if each.activity in activities) / whole


def in_model_share(evidence: Evidence, with_optimizer: bool = True) -> float:
    """The share of a step in the forward and backward passes. A short job has only its window to tell."""
    sampled = sampled_share(evidence, frames.MODEL, frames.BACKWARD, *[frames.OPTIMIZER] * with_optimizer)
    return typical(evidence.usable, lambda each: each.split.share("compute")) if sampled is None else sampled


def typical(summaries: Iterable[Summary], value: Callable[[Summary], float]) -> float:
    """The lower median over ranks. What is true of only a few ranks is left to the straggler rule."""
    return median_low([value(each) for each in summaries] or [0.0])


def cost_share(evidence: Evidence, cost: type[Section], field: str = "ms") -> float | None:
    """The cost's share of a step on a typical rank. None where no rank has measured it."""
    shares = [getattr(section, field) / summary.split.total for summary, section in evidence.sections(cost)]
    return median_low(shares) if shares else None


def all_ranks(evidence: Evidence) -> list[int]:
    return sorted(evidence.hosts)


def confidence(evidence: Evidence) -> Literal["high", "low"]:
    return "high" if typical(evidence.usable, lambda each: each.step_count) >= ENOUGH_STEPS else "low"


def of_step(evidence: Evidence, share: float) -> str:
    """'34% of a step (60 ms)'."""
    whole = "a step" if evidence.usable[0].step_count else "the window"
    return f"{share:.0%} of {whole} ({ms(share * fmean(each.split.total for each in evidence.usable))})"


def ms(milliseconds: float) -> str:
    return duration(milliseconds / 1000)


def who(evidence: Evidence, ranks: list[int]) -> str:
    hosts = sorted({host for rank in ranks if (host := evidence.hosts.get(rank))})
    return name_ranks(ranks) + (f" on {', '.join(hosts)}" if 0 < len(hosts) <= 3 else "")


def device_word(evidence: Evidence) -> str:
    return "HPU" if is_gaudi(evidence) else "GPU"


def is_gaudi(evidence: Evidence) -> bool:
    return evidence.facts.accelerator == "hpu" or any(each.engines for each in evidence.ranks[:1])
