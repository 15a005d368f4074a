"""The job became lastingly slower than it was."""

from collections.abc import Iterator
from statistics import fmean

from ..._breakdown.parts import Use, total
from ..._breakdown.tree import Breakdown
from ..._measure import profile, slowdown, stragglers
from ..._measure.evidence import Evidence
from ..._records.places import Place
from ..._records.summary import PARTS
from ..._text import duration
from ..advice import Advice
from ..words import who

_USES = {"input": (Use.LOADER, Use.LATE_RANK), "host": (Use.HOST, Use.LATE_RANK), "communication": (Use.RANKS,)}


def _line_that_grew(evidence: Evidence, found: slowdown.Slowdown) -> Place | None:
    """Samples are kept for stretches of steps. The one in which the slowdown began counts as after it."""
    samples = evidence.profile
    split = max((each.first_step for each in samples.steps if each.first_step <= found.step), default=0)
    before, after = (
        samples.behind_waits([each for each in samples.steps if (each.first_step >= split) == late])
        for late in (False, True)
    )
    earlier = {str(line[0].place): profile.total(line) / profile.total(before) for line in profile.by_line(before)}

    def growth(line: list[profile.Sample]) -> float:
        now = profile.total(line) / profile.total(after) * found.slow
        return now - earlier.get(str(line[0].place), 0) * found.norm

    grown = max(profile.by_line(after), key=growth, default=None)
    return profile.place_of(grown) if grown else None


def _add_cause(evidence: Evidence, worst: slowdown.Slowdown, advice: Advice) -> None:
    windows = [ranks for ranks in evidence.windows.values() if ranks[0].steps]
    before = [ranks for ranks in windows if ranks[0].steps[-1].number < worst.step]
    after = [ranks for ranks in windows if ranks[0].steps[0].number > worst.step and ranks[0].kind == "slowdown"]
    growth = dict.fromkeys(PARTS, 0.0)
    for part in PARTS if before and after else ():
        slow, usual = (fmean(getattr(each.split, part) for each in ranks) for ranks in (after[0], before[-1]))
        growth[part] = slow - usual
    part = max(growth, key=growth.__getitem__)
    if after and (late := stragglers.late_ranks(after[0])):
        advice.ranks, advice.cause = late.ranks, late.cause
        advice.message += f" Since then the others wait for {who(evidence, late.ranks)} ({late.cause})."
    elif growth[part] / 1000 > (worst.slow - worst.norm) / 4:  # Otherwise the window came too late.
        advice.cause = "input" if part == "loader" else part
        advice.message += f" A window recorded then shows {duration(growth[part] / 1000)} more {part} time per step."
    elif worst.loader_growth > (worst.slow - worst.norm) / 2:
        advice.cause = "input"
        advice.message += f" The wait for data grew by {duration(worst.loader_growth)} per step."
    if after:
        advice.fix += f" `report --window {after[0][0].window}` has the findings for the slow steps."


def advise(job: Breakdown) -> Iterator[Advice]:
    evidence = job.evidence
    if not (episodes := slowdown.find(evidence.logs[0].log) if evidence.logs else []):
        return
    worst, lost = max(episodes, key=lambda each: each.lost), sum(each.lost for each in episodes)
    advice = Advice(
        rule="slowdown",
        cause="unknown",
        parts=job.steps.leaves(),
        comes_first=True,
        title=f"The job slowed down at about step {worst.step}",
        message=f"A step went from {duration(worst.norm)} to {duration(worst.slow)}"
        + ("." if worst.ongoing else ", and later recovered."),
        fix="Look at what changes at that step: the data, the schedule, or another job on the node.",
        where=_line_that_grew(evidence, worst),
    )
    _add_cause(evidence, worst, advice)
    grown = [each for each in advice.parts if each.where and advice.where and str(each.where) == str(advice.where)]
    likely = list(dict.fromkeys(grown + job.steps.leaves(*_USES.get(advice.cause, (Use.NO_CORE, Use.UNEXPLAINED)))))
    if total(likely) >= 0.8 * lost:
        advice.parts = likely
    advice.saves, advice.is_sure = lost / (total(advice.parts) or 1), advice.cause != "unknown"
    yield advice
