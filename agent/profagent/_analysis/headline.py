"""What a report says first: how the job ended and whether its memory grew, and only then what costs most."""

import signal

from .._health import memory_growth
from .._health.ending_words import LAST_SEEN
from .._measure.evidence import Evidence
from .._records.finding import Finding


def _was_killed_while_hung(evidence: Evidence) -> bool:
    """The hang then has the line that matters. A rank that was killed before it is its cause instead."""
    hung = {rank.rank for each in evidence.stacks if each.stalled for rank in each.ranks}
    return bool(evidence.ending and evidence.ending.how == "signal" and evidence.ending.rank in (None, *hung))


def _point_at_the_growth(ends: list[Finding], growths: list[Finding], evidence: Evidence) -> None:
    """Where a job that grew was when the kill came is chance, so the line to open is the one that keeps the memory."""
    ending, growth = evidence.ending, next(filter(memory_growth.is_on_the_host, growths), None)
    if not (ending and ends and growth):
        return
    if ending.signal == signal.SIGKILL or (ending.how == "out_of_memory" and ending.memory != "device"):
        ends[0].fix = f"More memory would only put off the end. {growth.fix}"
        if growth.where:
            ends[0].where = growth.where
            ends[0].message = ends[0].message.replace(LAST_SEEN, "The line is the likeliest cause of the growth.")


def put_first(findings: list[Finding], evidence: Evidence) -> str:
    """Moves a crash and a growth of memory to the front of findings that are sorted by cost, and gives the headline."""
    ending = evidence.ending
    crashed, stopped = bool(ending and ending.crashed), bool(ending and ending.was_stopped)
    ends = [each for each in findings if each.rule == "ending" and (crashed or stopped)]
    growths = [each for each in findings if each.rule == "memory_growth"]
    others = [each for each in findings if each not in ends and each not in growths]
    hangs = [each for each in others if each.rule == "hang"][:1]
    if crashed:
        leading = hangs if _was_killed_while_hung(evidence) and not growths else []
        findings[:] = leading + ends + growths + [each for each in others if each not in leading]
        causes = growths[:1] or hangs
        _point_at_the_growth(ends, growths, evidence)
    elif ending and ending.how == "finished" and all(memory_growth.is_bounded(each, evidence) for each in growths):
        findings[:] = others[:1] + growths + others[1:]  # It has got through its inputs, and they fitted.
        causes = findings[:1]
    else:  # Of a job that was stopped, there is most to learn from what held it up.
        findings[:] = growths + others[:1] + ends + others[1:]
        causes = (growths + others)[:1]
    return " ".join(f"{each.title}." for each in ends + causes)
