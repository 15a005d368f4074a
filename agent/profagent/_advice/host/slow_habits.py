"""The loop itself has one of the known slow habits."""

from collections.abc import Iterator

from ..._breakdown.parts import total
from ..._breakdown.tree import Breakdown
from ..._measure import profile
from ..._probe import frames
from .. import habits
from ..advice import LARGE_SHARE, Advice
from ..words import of_step


def advise(job: Breakdown) -> Iterator[Advice]:
    in_the_loop = [each for each in job.evidence.profile.steps if each.activity != frames.LOADER]
    for habit, samples in habits.among(job.evidence, in_the_loop).items():
        parts, seconds = job.holding_with_overhead(samples)
        if seconds and (share := seconds / job.steps.seconds):
            lines = habits.lines_of(job.evidence, habit, samples)
            where, others = profile.place_of(lines[0]), sorted({str(line[0].place) for line in lines[1:3]})
            yield Advice(
                rule="host_code",
                cause="host",
                parts=parts,
                saves=seconds / total(parts),
                setting=str(where),
                least=LARGE_SHARE,
                comes_first=True,
                title=f"Each step spends {share:.0%} of its time {habit.doing}",
                message=f"That is {of_step(job, share)}, over the whole run."
                + f" It also happens at {' and '.join(others)}." * bool(others),
                fix=habit.fix,
                where=where,
                has_a_line=False,
            )
