"""A Python loop calls thousands of operators in a step on CPUs, and starting them costs more than their work."""

from collections.abc import Iterator

from ..._breakdown.parts import Use
from ..._breakdown.tree import Breakdown
from ..._measure import busy, profile
from ..._probe import frames
from .. import batches
from ..advice import LARGE_SHARE, Advice
from ..words import hottest_in_library, library_line

LEAST_CALLS = 2000
OVERHEAD_SHARE = 0.7


def advise(job: Breakdown) -> Iterator[Advice]:
    evidence, steps = job.evidence, job.evidence.profile.steps
    if not evidence.usable or not (evidence.logs or evidence.usable[0].step_count):
        return
    rank = evidence.usable[0]
    calls, overhead = rank.signs.python_calls, busy.overhead_share(rank)
    if calls < LEAST_CALLS or overhead < OVERHEAD_SHARE:
        return
    loop = next(iter(profile.by_function(each for each in steps if each.activity in (frames.MODEL, ""))), [])
    # The backward pass repeats the loop's operators. The window may hold only part of a step, and so overstate them.
    sampled = profile.total(loop) + profile.total(each for each in steps if each.activity == frames.BACKWARD)
    in_loop = [each for each in job.leaves(Use.HOST_CODE) if any(sample in loop for sample in each.samples[:4])]
    parts, over = job.leaves(Use.WORK) + in_loop, "" if rank.step_count else "over "
    advice = Advice(
        rule="tiny_operators",
        cause="host",
        parts=parts,
        saves=min(overhead, sampled / profile.total(steps) if loop else 1) / (job.share_of(parts) or 1),
        least=LARGE_SHARE,
        comes_first=True,
        title=f"A Python loop calls {over}{calls:,.0f} tiny operators a step",
        message=f"Starting them, and the Python between them, is {overhead:.0%} of the recorded time.",
        fix="Work on whole tensors: one product, torch.cdist, gather or a mask in place of a loop over elements or "
        "pairs, and nn.LSTM or nn.GRU in place of a loop over cells.",
        where=profile.hottest(loop),
    )
    if (calls := evidence.facts.micro_batches) >= batches.MANY_CALLS:
        advice.fix = f"It calls the model {calls} times. Batch those inputs, or run several sequences side by side."
    if profile.total(each for each in loop if library_line(each.stack)) > profile.total(loop) / 2:
        advice.parts, advice.saves, advice.comes_first = job.leaves(Use.WORK), None, False
        advice.message += hottest_in_library(loop)
        advice.fix = (
            "That is a library's code. Look for an option that gives it fewer and larger pieces of work, or override "
            "that function with one that works on whole tensors."
        )
    yield advice
