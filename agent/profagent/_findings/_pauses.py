"""The pauses in the step logs, for the findings on their causes."""

from statistics import median
from typing import NamedTuple

from .._measure.evidence import Evidence
from .._measure.pauses import NamedPauses
from .._measure.places import Place
from .._probe import frames
from .._text import count, duration
from ._finding import who

PAUSE_SECONDS = 0.5
PAUSE_SHARE = 0.1
_UNEXPLAINED = ("", "waiting")


class Pauses(NamedTuple):
    ranks: list[int]  # Those that pause for this cause.
    share: float  # Of the job's time, on the worst of them.
    description: str
    where: Place | None
    longest: NamedPauses


def caused_by(evidence: Evidence, cause: str) -> Pauses | None:
    """None where they cost too little. An empty cause stands for the pauses whose cause is unknown."""
    totals = evidence.budget
    by_rank = {rank: [each for each in named if each.cause == cause] for rank, named in evidence.pauses.items()}
    seconds = {rank: sum(each.seconds for each in named) for rank, named in by_rank.items()}
    if not totals or not any(seconds.values()):
        return None
    worst = max(seconds, key=seconds.__getitem__)
    lost, longest = seconds[worst], by_rank[worst][0]
    if vague := cause in _UNEXPLAINED and not longest.is_own_function:
        if longest.activity in (frames.MODEL, frames.BACKWARD) and _inputs_vary(evidence):
            return None  # Those are the steps with large batches.
        # While one rank saves, the others pause without knowing why.
        lost -= max(sum(each.seconds for each in named if _is_explained(each)) for named in evidence.pauses.values())
        lost /= 2 if lost < 10 else 1  # A little of it is the machine's noise, so the bar is higher.
    if lost < max(PAUSE_SECONDS * (2 if vague else 1), PAUSE_SHARE * (totals.steps + totals.pauses)):
        return None
    ranks = _ranks_like(evidence, worst, longest) or [worst]
    times = sum(each.count for each in by_rank[worst])
    description = f"{count(times, 'pause')} took {duration(seconds[worst])} in all, in {who(evidence, ranks)}"
    where = longest.where or longest.old_where
    return Pauses(
        ranks, seconds[worst] / totals.total, description + (f", at {where}." if where else "."), longest.where, longest
    )


def interval_line(evidence: Evidence, cause: str) -> str:
    """Under a framework, the time is spent in one call of the user's, and is decided by an argument elsewhere."""
    place = evidence.mention(cause)
    return f" How often is set at {place}." if place else ""


def _inputs_vary(evidence: Evidence) -> bool:
    sizes = [each.elements for each in evidence.logs[0].log.items]
    return bool(sizes) and max(sizes) > 1.5 * median(sizes)


def _is_explained(pauses: NamedPauses) -> bool:
    return pauses.cause != "warm-up" and (pauses.is_own_function or pauses.cause not in _UNEXPLAINED)


def _ranks_like(evidence: Evidence, worst: int, longest: NamedPauses) -> list[int]:
    """Only some ranks' pauses are named, so the others are matched by what their own logs say."""
    (own,) = (log for log in evidence.logs if log.rank == worst)
    causes = {pause.cause for pause in own.log.pauses if pause.where == longest.old_where}
    seconds = {log.rank: sum(each.seconds for each in log.log.pauses if each.cause in causes) for log in evidence.logs}
    return [rank for rank, lost in seconds.items() if lost > seconds[worst] / 2]
