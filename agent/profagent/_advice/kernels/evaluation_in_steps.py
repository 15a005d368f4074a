"""The job evaluates so often that this is part of its ordinary steps, and no pause."""

from collections.abc import Iterator
from dataclasses import replace

from ..._breakdown.parts import Use, total
from ..._breakdown.tree import Breakdown
from ..._measure import pauses, profile
from ..._measure.evidence import Evidence
from ..._probe import frames
from ..._records import places
from .. import options
from ..advice import LARGE_SHARE, Advice
from ..words import of_step

RARER = 10


def _share_of_the_device(evidence: Evidence) -> float:
    """The FLOPs that no backward pass answers. That has up to twice those of its forward pass."""
    work = evidence.work_of(evidence.usable[0]) if evidence.usable and evidence.has_device else None
    return max(0.0, 1 - 1.5 * work.backward_flops / work.flops) if work and work.backward_flops else 0.0


def advise(job: Breakdown) -> Iterator[Advice]:
    evidence = job.evidence
    if not evidence.logs or not (call := evidence.logs[0].log.evaluates_at):
        return
    inside = [each for each in evidence.profile.steps if call in each.stack]
    parts, seconds = job.holding_with_overhead(inside)
    if share := _share_of_the_device(evidence):
        passes = job.without_optimizer(Use.WORK)
        parts, seconds = parts + passes, seconds + share * total(passes)
    # A job that calls fit() at two lines differs there too.
    if seconds and inside and all(each.activity != frames.BACKWARD for each in inside):
        at_the_call = [replace(each, place=places.of(each.stack[each.stack.index(call) :])) for each in inside]
        option = options.naming(options.around(evidence, "evaluation", inside), "for that")
        if not option and not frames.is_users(call[0]):
            option = " A library does it, so look for its option."
        yield Advice(
            rule="pauses",
            cause=pauses.EVALUATION,
            parts=parts,
            saves=seconds / total(parts) * (1 - 1 / RARER),
            least=LARGE_SHARE,
            comes_first=True,
            title="The ordinary steps seem to include an evaluation",
            message=f"The model runs on the same data again, and does not learn from it, for "
            f"{of_step(job, seconds / job.steps.seconds)}.",
            fix=f"If that only measures progress, do it {RARER} times less often.{option}",
            where=evidence.mention(pauses.EVALUATION) or profile.hottest(at_the_call),
            has_a_line=False,
        )
