"""The loop itself has one of the known slow habits."""

from collections.abc import Iterator

from ..._breakdown.parts import Part, Use, total
from ..._breakdown.tree import Breakdown
from ..._measure import profile
from ..._probe import frames
from ..._text import duration
from .. import habits
from ..advice import LARGE_SHARE, SMALL_SHARE, Advice
from ..words import of_step

LEAST_SECONDS = 2.0  # Of a program without steps. Its loop may turn only a few times.


def _advice(
    job: Breakdown, habit: habits.Habit, samples: list[profile.Sample], parts: list[Part], seconds: float
) -> Advice:
    lines = habits.lines_of(job.evidence, habit, samples)
    where = profile.place_of(lines[0])
    # py-spy reads a stack while it changes, so a few samples lie at lines that have no such habit.
    least = SMALL_SHARE * profile.total(job.evidence.profile.steady)
    others = sorted({str(line[0].place) for line in lines[1:3] if profile.total(line) >= least})
    if job.evidence.logs:
        share = seconds / job.steps.seconds
        title, message = (
            f"Each step spends {share:.0%} of its time",
            f"That is {of_step(job, share)}, over the whole run.",
        )
    else:
        title, message = "A loop spends its time", f"That takes {duration(profile.total(samples))} of the whole run."
    return Advice(
        rule="host_code",
        cause="host",
        parts=parts,
        saves=seconds / total(parts),
        setting=str(where),
        least=LARGE_SHARE,
        comes_first=True,
        title=f"{title} {habit.doing}",
        message=message + f" It also happens at {' and '.join(others)}." * bool(others),
        fix=habit.fix,
        where=where,
        has_a_line=False,
    )


def _without_steps(job: Breakdown) -> Iterator[Advice]:
    """Its recording has no samples of its own, and stands for all that the program does."""
    evidence, steady = job.evidence, job.evidence.profile.steady
    parts = [each for each in job.leaves(Use.STEPS) or job.leaves(Use.CODE) if each.detail != frames.IMPORT]
    looping = [each for each in evidence.profile.in_other_loops(steady) if not each.device_busy]
    for habit, samples in habits.among(evidence, looping, recur=True).items():
        if total(parts) and profile.total(samples) >= max(LEAST_SECONDS, LARGE_SHARE * profile.total(steady)):
            yield _advice(job, habit, samples, parts, total(parts) * profile.total(samples) / profile.total(steady))


def advise(job: Breakdown) -> Iterator[Advice]:
    if not job.evidence.logs:
        yield from _without_steps(job)
    in_the_loop = [each for each in job.evidence.profile.steps if each.activity != frames.LOADER]
    for habit, samples in habits.among(job.evidence, in_the_loop).items():
        parts, seconds = job.holding_with_overhead(samples)
        if seconds:
            yield _advice(job, habit, samples, parts, seconds)
