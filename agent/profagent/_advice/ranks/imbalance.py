"""In each step the ranks wait for one of them, and that one changes."""

from collections.abc import Iterator

from ..._breakdown import rank_waits
from ..._breakdown.parts import Use
from ..._breakdown.tree import Breakdown
from ..advice import LARGE_SHARE, Advice
from ..words import of_step

UNEXPLAINED_SHARE = 0.25


def advise(job: Breakdown) -> Iterator[Advice]:
    if not (parts := job.leaves(Use.UNEVEN)):
        return
    message = f"The ranks wait for the one that takes longest, for {of_step(job, job.share_of(parts))}."
    fix = (
        "Balance the batches: give every rank the same number of tokens or elements in a step, by sorting samples into "
        "buckets of like length, or by packing them."
    )
    if inputs_differ := (uneven := rank_waits.unevenness(job.evidence)) >= rank_waits.UNEVEN_SHARE:
        message += f" The mean rank's input is {uneven:.0%} smaller than the largest."
    elif job.evidence.logs:
        message += " Their inputs are alike."
        fix = "Look for what a rank does only now and then, and for other processes on the ranks' cores or devices."
    yield Advice(
        rule="imbalance",
        cause="imbalance",
        parts=parts,
        # Ranks on CPUs also drift apart by themselves, since they share cores with their own communication.
        least=LARGE_SHARE if inputs_differ or job.evidence.has_device else UNEXPLAINED_SHARE,
        is_sure=inputs_differ or bool(job.evidence.on_device),
        comes_first=inputs_differ,
        has_a_line=False,
        title="The ranks' work is uneven, and the late rank changes from step to step",
        message=message,
        fix=fix,
    )
