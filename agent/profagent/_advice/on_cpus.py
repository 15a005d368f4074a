"""What some operators take of a step, in a job without a device."""

import re

from .._breakdown.parts import Use
from .._breakdown.tree import Breakdown


def calls(job: Breakdown, pattern: str) -> tuple[float, float]:
    """The calls of these operators in a step, and their milliseconds."""
    rank = job.evidence.usable[0]
    own, steps = [each for each in rank.operators if re.search(pattern, each.name)], max(1, rank.step_count)
    return sum(each.calls for each in own) / steps, sum(each.ms for each in own) / steps


def share(job: Breakdown, ms: float) -> float:
    """Of the run's step, from the window's."""
    in_all = max(job.evidence.usable[0].split.compute, calls(job, "^aten::")[1])
    return job.share(Use.WORK) * ms / (in_all or 1)
