"""Python's collections are timed on their own. Samples see them only as time at whichever line set them off."""

from math import prod

from .._measure.evidence import Evidence
from .._probe import frames
from .._records import places
from .._records.archived import RankLog
from .parts import Part, Use, carve, total

LEAST_STEPS, LEAST_SECONDS = 5, 0.2
PAUSE_STEPS = 5  # A call as long as so many steps lies in a pause, whatever the samples called that.


def seconds_of(log: RankLog, use: Use) -> float:
    garbage = log.log.garbage
    return garbage.called_seconds if use == Use.CALLED_GARBAGE else garbage.seconds - garbage.called_seconds


def are_in_turn(evidence: Evidence, use: Use) -> bool:
    """Automatic collections fall on other steps on each rank, and every rank waits for each of them."""
    return use == Use.GARBAGE and bool(evidence.facts.backend) and len(evidence.logs) > 1


def _share(log: RankLog, use: Use, step_seconds: float) -> float:
    seconds, steps = seconds_of(log, use), log.log.garbage.steps
    return min(0.99, seconds / steps / step_seconds) if steps >= LEAST_STEPS and seconds >= LEAST_SECONDS else 0.0


def add(root: Part, evidence: Evidence, training: float) -> None:
    step_seconds = training / max(1, evidence.logs[0].steps - 1)
    for use in (Use.CALLED_GARBAGE, Use.GARBAGE) if step_seconds > 0 else ():
        shares = {log.rank: _share(log, use, step_seconds) for log in evidence.logs}
        worst = max(evidence.logs, key=lambda log: shares[log.rank])
        share = 1 - prod(1 - each for each in shares.values()) if are_in_turn(evidence, use) else shares[worst.rank]
        where = places.of(worst.log.garbage.stack) if use == Use.CALLED_GARBAGE else None
        ranks = [rank for rank, own in shares.items() if own > shares[worst.rank] / 4]
        donors, garbage = _donors(root, evidence, str(where)), worst.log.garbage
        usual_step = evidence.budget.step_time or 0 if evidence.budget else 0
        if use == Use.CALLED_GARBAGE and garbage.called_seconds > PAUSE_STEPS * usual_step * garbage.calls > 0:
            pauses = sorted(root.leaves(Use.PAUSE, Use.SLOW_STEPS), key=lambda each: each not in donors)
            donors = list(dict.fromkeys(pauses + donors))
        # Other ranks may call it in other steps, and the pauses at its line then hold the waits for them.
        at_its_line = total(each for each in root.leaves(Use.PAUSE) if where and str(each.where) == str(where))
        seconds = max(share * training, at_its_line if share and len(ranks) > 1 else 0.0)
        carve(root, donors, Part(use, seconds, where=where, ranks=ranks))


def _donors(root: Part, evidence: Evidence, line: str) -> list[Part]:
    """The likeliest first."""
    unnamed = [each for each in root.leaves(Use.PAUSE) if each.detail in ("", frames.WAITING)]
    donors = root.leaves(Use.SLOW_STEPS) + unnamed + root.leaves(Use.UNEVEN, Use.LATE_RANK, Use.HOST_CODE)
    donors += root.leaves(Use.LAUNCHES, Use.READS)
    donors += [each for top in root.parts if top.use == Use.STEPS for each in top.leaves(Use.UNEXPLAINED)]
    if not evidence.has_device:
        donors += root.leaves(Use.MATRIX, Use.OTHER_WORK)
    return sorted(donors, key=lambda part: not any(str(each.place) == line for each in part.samples))
