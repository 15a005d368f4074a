"""The pauses in the step logs, for the findings on their causes."""

from typing import NamedTuple

from .._archive.records import Pause
from .._measure.evidence import Evidence
from .._text import count, duration
from ._finding import who

PAUSE_SECONDS = 0.5
PAUSE_SHARE = 0.1


class Pauses(NamedTuple):
    ranks: list[int]  # Those that pause for this cause.
    share: float  # Of the job's time, on the worst of them.
    description: str


def caused_by(evidence: Evidence, cause: str) -> Pauses | None:
    """None where they cost too little. An empty cause stands for the pauses whose cause is unknown."""
    totals = evidence.budget
    by_rank = {log.rank: [pause for pause in log.log.pauses if pause.cause == cause] for log in evidence.logs}
    seconds = {rank: sum(pause.seconds for pause in pauses) for rank, pauses in by_rank.items()}
    if not totals or not seconds:
        return None
    worst = max(seconds, key=seconds.__getitem__)
    lost = seconds[worst]
    if not cause:  # While one rank saves, the others pause without knowing why.
        lost -= max(sum(p.seconds for p in log.log.pauses if p.cause not in ("", "warm-up")) for log in evidence.logs)
        lost /= 2 if lost < 10 else 1  # A little of it is the machine's noise, so the bar is higher.
    if lost < max(PAUSE_SECONDS if cause else 2 * PAUSE_SECONDS, PAUSE_SHARE * (totals.steps + totals.pauses)):
        return None
    ranks = [rank for rank, own in seconds.items() if own > seconds[worst] / 2]
    longest_first = sorted(by_rank[worst], key=lambda pause: -pause.seconds)
    return Pauses(ranks, seconds[worst] / totals.total, _describe(evidence, ranks, longest_first))


def _describe(evidence: Evidence, ranks: list[int], pauses: list[Pause]) -> str:
    times, seconds = sum(pause.count for pause in pauses), sum(pause.seconds for pause in pauses)
    where = f", at {pauses[0].where}" if pauses[0].where else ""
    return f"{count(times, 'pause')} took {duration(seconds)} in all, in {who(evidence, ranks)}{where}."
