"""Python's garbage collector takes much of the steps, because the job calls it or because it runs by itself."""

from math import prod

from .._archive.records import RankLog
from .._measure import places
from .._measure.evidence import Evidence
from .._text import count, duration
from ._finding import NOTABLE_SHARE, Finding, typical

URGENCY = 2
LEAST_STEPS, LEAST_SECONDS = 5, 0.2
EXPLAINS = ("host_code", "host_bound", "small_batch", "pauses:unknown", "imbalance", "straggler:host")
_FIXES = {
    True: "Take gc.collect() out of the step, or call it only every few hundred steps.",
    False: "Call gc.freeze() once the data is loaded, or gc.disable() and then gc.collect() every few hundred steps.",
}
_IN_STEP = "Call gc.disable() before the loop, and gc.collect() at the same step on all ranks, every few hundred steps."


def _share(log: RankLog, called: bool, step_seconds: float) -> float:
    garbage = log.log.garbage
    seconds = garbage.called_seconds if called else garbage.seconds - garbage.called_seconds
    enough = garbage.steps >= LEAST_STEPS and seconds >= LEAST_SECONDS
    return min(0.99, seconds / garbage.steps / step_seconds) if enough else 0.0


def _finding(evidence: Evidence, called: bool) -> Finding | None:
    totals = evidence.budget
    if not totals or not totals.step_time:
        return None
    training = totals.steps + totals.pauses
    shares = {log.rank: _share(log, called, training / max(1, totals.step_count - 1)) for log in evidence.logs}
    worst = max(evidence.logs, key=lambda log: shares[log.rank])
    # Automatic collections fall on other steps on each rank, and every rank waits for each of them.
    in_turn = not called and bool(evidence.facts.backend) and len(shares) > 1
    share = 1 - prod(1 - each for each in shares.values()) if in_turn else shares[worst.rank]
    as_pauses = totals.pauses > share * training / 4
    if evidence.on_device and not as_pauses and not in_turn:  # Work that is queued hides the rest.
        share = min(share, typical(evidence.usable, lambda each: each.split.share("host")))
    if share < NOTABLE_SHARE:
        return None
    garbage = worst.log.garbage
    seconds = garbage.called_seconds if called else garbage.seconds - garbage.called_seconds
    message = f"{count(garbage.calls, 'call')} of gc.collect()" if called else "Automatic collections"
    message += f" took {duration(seconds)} in {count(garbage.steps, 'step')}" + f" on rank {worst.rank}" * (
        len(shares) > 1
    )
    return Finding(
        cause="garbage",
        ranks=[rank for rank, own in shares.items() if own > shares[worst.rank] / 4],
        step_share=None if as_pauses else share,
        lost_share=share * training / totals.total,
        title="gc.collect() holds up training" if called else "Python's automatic garbage collection holds up training",
        message=message
        + (". The ranks collect at different times, and each waits for the others." if in_turn else "."),
        fix=_IN_STEP if in_turn else _FIXES[called],
        where=places.of(garbage.stack) if called else None,
    )


def judge(evidence: Evidence) -> list[Finding]:
    return list(filter(None, (_finding(evidence, called) for called in _FIXES)))
