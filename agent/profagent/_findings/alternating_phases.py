"""Training takes turns with a phase that feeds it, such as the rollouts of reinforcement learning."""

from .._measure import pauses, profile
from .._measure.evidence import Evidence
from .._text import count, duration
from . import _pauses
from ._finding import Finding

_FIXES = {
    pauses.ROLLOUTS: "Make that line cheaper, or step several environments at once, so that the model sees a batch.",
    pauses.ALTERNATING: "Make that line cheaper, or prepare the next round in another process while this one trains.",
}


def judge(evidence: Evidence) -> Finding | None:
    for cause, fix in _FIXES.items():
        if (found := _pauses.caused_by(evidence, cause)) and found.where:
            phase, name = found.longest, found.longest.phase
            lines = profile.by_line(phase.samples)
            hottest = (
                f"; {profile.total(lines[0]) / profile.total(phase.samples):.0%} of that is this line" if lines else ""
            )
            return Finding(
                cause=cause,
                ranks=found.ranks,
                lost_share=found.share,
                where=profile.place_of(lines[0]) if lines else found.where,
                title=f"Training takes turns with {name}, which is {found.share:.0%} of the job",
                message=f"{count(phase.count, 'round')} of {name} took {duration(phase.seconds)}{hottest}.",
                fix=fix,
            )
    return None
