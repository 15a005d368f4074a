"""A Python loop calls very many operators in a step, and starting them costs more than their work."""

from collections.abc import Iterator

from ..._breakdown.parts import Use, total
from ..._breakdown.tree import Breakdown
from ..._measure import busy, pace, profile, totals
from ..._measure.evidence import Evidence
from ..._measure.profile import Sample
from ..._probe import frames, sampler
from .. import batches, habits
from ..advice import LARGE_SHARE, Advice
from ..words import hottest_in_library, library_line, line_that_spells, of_step

LEAST_CALLS = 2000
OVERHEAD_SHARE = 0.7
OWN_SHARE = 0.25  # Of the samples outside the backward pass. With less, the loop is a library's.
_WHOLE = "the tensor's own .sum(), a mask, gather, index_put_, torch.bincount or torch.cdist in place of the loop"
_ONE_AFTER_ANOTHER = (
    "Each turn needs the one before. For a running sum use cumsum, and for single numbers Python's own. Otherwise take "
    "all that does not depend on the last turn out of the loop, make fewer turns, or run more cases side by side."
)
_READ_ONCE = "In place of each .item(), call .tolist() once, before the loop. Or work"


def _share_of_shortest_kernels(job: Breakdown) -> float:
    """Of a step: what its kernels would take if none had anything to do."""
    rank, step = job.evidence.usable[0], pace.of(job.evidence)
    kernels = rank.counts.get("kernel", 0) / max(1, rank.step_count)
    return kernels * busy.SHORTEST_KERNEL_MS / step.ms if step else 0.0


def _may_be_the_loop(evidence: Evidence) -> list[Sample]:
    """A trace shows the loop's operators, and not its line. So the samples of what it cannot be are left out."""
    forward = [each for each in evidence.profile.steps if each.activity in (frames.MODEL, "") and not each.device_busy]
    habitual = {id(each) for own in habits.among(evidence, forward).values() for each in own}
    forward = [each for each in forward if id(each) not in habitual]
    looping = {id(each) for each in evidence.profile.in_inner_loops(forward)}
    forward = [each for each in forward if id(each) in looping or library_line(each.stack) or not looping]
    with_torch = [
        each
        for own in profile.by_function(forward)
        if profile.total(each for each in own if each.library.startswith("numpy/")) < OWN_SHARE * profile.total(own)
        for each in own
    ]
    return with_torch or forward


def _is_another_library_s_work(evidence: Evidence, loop: list[Sample]) -> bool:
    """Its native code takes far longer than all of the window's operators, as SciPy's may for each item."""
    rank, native = evidence.usable[0], profile.total(each for each in loop if each.state == sampler.NATIVE)
    in_operators = 1 - sum(each.ms for each in rank.while_idle if each.name == totals.PYTHON) / rank.split.total
    return native - in_operators * profile.total(evidence.profile.steps) > profile.total(loop) / 2


def _has_linked_turns(evidence: Evidence, samples: list[Sample]) -> bool:
    """By the innermost loop around their hottest line. The one over steps is none."""
    place, steps = profile.hottest(samples), evidence.profile.steps
    inner = evidence.profile.innermost_loop({place.path}, place.line) if place else None
    backward = (frame for each in steps if each.activity == frames.BACKWARD for frame in each.stack)
    return bool(inner and not inner.is_independent and not any(map(inner.reaches, backward)))


def _over_items(job: Breakdown) -> Iterator[Advice]:
    if not (loop := batches.loop_over_items(job.evidence)):
        return
    steps = job.evidence.profile.steps
    forward = _may_be_the_loop(job.evidence)
    functions = profile.by_function(each for each in forward if each.library in ("", "torch/_tensor.py"))
    if not functions or profile.total(functions[0]) < OWN_SHARE * profile.total(forward):
        return
    if _is_another_library_s_work(job.evidence, functions[0]):
        return
    parts, seconds = job.holding_with_overhead(functions[0])
    behind, in_backward = job.holding([each for each in steps if each.activity == frames.BACKWARD])
    if not job.evidence.has_device:  # Long operators stay.
        in_backward *= min(1.0, busy.overhead_share(job.evidence.usable[0]))
    small_kernels = job.leaves(Use.TINY_COPIES)
    parts = list(dict.fromkeys(parts + behind + small_kernels))
    repeated = ", and the backward pass repeats them" * (loop.backward > 0)
    if seconds:
        reading = line_that_spells(job.evidence, functions[0], r"\.item\(\)")
        only_reads = profile.total(reading) > profile.total(functions[0]) / 2
        light = job.leaves(Use.POINTWISE, Use.OTHER_WORK) if job.evidence.on_device else []
        parts = list(dict.fromkeys(parts + light))
        seconds += loop.backward * in_backward + total(small_kernels)
        seconds += min(total(light), loop.forward * _share_of_shortest_kernels(job) * job.steps.seconds)
        yield Advice(
            rule="tiny_operators",
            setting=batches.LOOP,
            cause="host",
            parts=parts,
            saves=seconds / total(parts),
            least=LARGE_SHARE,
            comes_first=True,
            title=f"A Python loop takes the {loop.rows} items of a batch one by one",
            message=f"It makes {loop.forward:.0%} of the step's calls{repeated}. That takes "
            f"{of_step(job, seconds / job.steps.seconds)}. A larger batch would not help.",
            fix=f"{_READ_ONCE if only_reads else 'Work'} on the whole batch: {_WHOLE}.",
            where=profile.hottest(functions[0]),
            has_a_line=False,
        )


def advise(job: Breakdown) -> Iterator[Advice]:
    evidence, steps = job.evidence, job.evidence.profile.steps
    yield from _over_items(job)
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
        setting=batches.LOOP,
        has_a_line=not loop,
        title=f"A Python loop calls {over}{calls:,.0f} tiny operators a step",
        message=f"Starting them, and the Python between them, is {overhead:.0%} of the recorded time.",
        fix=f"Work on whole tensors: {_WHOLE}. For recurrent cells, use nn.LSTM or nn.GRU.",
        where=profile.hottest(loop),
    )
    if _has_linked_turns(evidence, loop):
        advice.fix, advice.usually_saves = _ONE_AFTER_ANOTHER, min(1.0, advice.saves or 0) / 2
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
