"""The job became lastingly slower than it was."""

from statistics import fmean

from .._measure import profile, slowdown, stragglers
from .._measure.evidence import Evidence
from .._measure.places import Place
from .._measure.summary import PARTS
from .._text import duration
from ._finding import Finding, all_ranks, ms, who


def _line_that_grew(evidence: Evidence, step: int) -> Place | None:
    """Samples are kept for stretches of steps. The one in which the slowdown began counts as after it."""
    samples = evidence.profile
    split = max((each.first_step for each in samples.steps if each.first_step <= step), default=0)
    before, after = (
        samples.behind_waits([each for each in samples.steps if (each.first_step >= split) == late])
        for late in (False, True)
    )
    earlier = {str(line[0].place): profile.total(line) / profile.total(before) for line in profile.by_line(before)}

    def growth(line: list[profile.Sample]) -> float:
        return profile.total(line) / profile.total(after) - earlier.get(str(line[0].place), 0)

    grown = max(profile.by_line(after), key=growth, default=None)
    return profile.place_of(grown) if grown else None


def judge(evidence: Evidence) -> Finding | None:
    episodes = slowdown.find(evidence.logs[0].log) if evidence.logs else []
    if not episodes or not evidence.budget:
        return None
    worst = max(episodes, key=lambda each: each.lost)
    finding = Finding(
        cause="unknown",
        ranks=all_ranks(evidence),
        lost_share=sum(each.lost for each in episodes) / evidence.budget.total,
        confidence="low",
        title=f"The job slowed down at about step {worst.step}",
        message=f"A step went from {duration(worst.norm)} to {duration(worst.slow)}"
        + ("." if worst.ongoing else ", and later recovered."),
        fix="Look at what changes at that step: the data, the schedule, or another job on the node.",
    )
    finding.where = _line_that_grew(evidence, worst.step)
    windows = [ranks for ranks in evidence.windows.values() if ranks[0].steps]
    before = [ranks for ranks in windows if ranks[0].steps[-1].number < worst.step]
    after = [ranks for ranks in windows if ranks[0].steps[0].number > worst.step and ranks[0].kind == "slowdown"]
    if after and (late := stragglers.late_ranks(after[0])):
        finding.ranks, finding.cause, finding.confidence = late.ranks, late.cause, "high"
        finding.message += f" Since then the others wait for {who(evidence, late.ranks)} ({late.cause})."
    elif before and after:
        growth = {
            part: fmean(getattr(each.split, part) for each in after[0])
            - fmean(getattr(each.split, part) for each in before[-1])
            for part in PARTS
        }
        part = max(growth, key=growth.__getitem__)
        finding.cause, finding.confidence = "input" if part == "loader" else part, "high"
        finding.message += f" A window recorded then shows {ms(growth[part])} more {part} time per step."
    elif worst.loader_growth > (worst.slow - worst.norm) / 2:
        finding.cause, finding.confidence = "input", "high"
        finding.message += f" The wait for data grew by {duration(worst.loader_growth)} per step."
    if after:
        finding.fix += f" `report --window {after[0][0].window}` has the findings for the slow steps."
    return finding
