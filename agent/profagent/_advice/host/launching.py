"""The device finishes its kernels faster than the host launches them."""

from collections.abc import Iterator

from ..._breakdown.code import SPREAD
from ..._breakdown.parts import Part, Use, total
from ..._breakdown.tree import Breakdown
from ..._measure import throughput
from ..._measure.evidence import Evidence
from ..._probe import frames
from ..._text import duration, size
from .. import batches
from ..advice import LARGE_SHARE, Advice
from ..words import device_word, is_gaudi, of_step

_GRAPHS = "torch.compile(mode='reduce-overhead')"


def _mean_kernel(evidence: Evidence) -> str:
    if not evidence.on_device:
        return ""
    rank = evidence.on_device[0]
    ms = sum(each.compute_ms for each in rank.devices) or (rank.device.compute_ms if rank.device else 0)
    return f" A kernel runs {duration(ms / 1000 / max(1, rank.counts.get('kernel', 0)))} on average."


def _has_no_model(evidence: Evidence) -> bool:
    """Samples alone may miss a quick one."""
    return not evidence.facts.parameters and {each.activity for each in evidence.profile.steps} == {"", frames.BACKWARD}


def _growth_that_fills(job: Breakdown) -> int:
    """A power of two, at which the device's work would outlast today's step."""
    return 1 << int(1 / max(job.share(Use.WORK), 0.001)).bit_length()


def _is_the_same_for_any_batch(part: Part) -> bool:
    """A library's own loop, and its optimizer. A larger function that the loop calls may work on each item."""
    own_names = (SPREAD, f"{part.where.file}:{part.where.line}") if part.where else ()
    return not part.detail and (part.name in own_names or ".optim" in part.name)


def _with_a_larger_batch(job: Breakdown, advice: Advice, batch: int, growth: int) -> None:
    facts, share = job.evidence.facts, job.share_of(advice.parts)
    advice.rule, advice.cause, advice.title = "small_batch", "batch", "The batch is too small to keep the GPU busy"
    advice.saves, advice.setting = (1 - 1 / growth) / share, batches.SETTING
    advice.message = (
        f"The GPU waits for launches for {of_step(job, share)}, and tensors peak at {size(facts.peak_device_bytes)} of "
        f"its {size(facts.device_bytes)}. The saving is for the same items."
    )
    if batches.is_called_by_a_library(job.evidence, frames.BACKWARD):
        looping = [each for each in job.leaves(Use.HOST_CODE) if _is_the_same_for_any_batch(each)]
        advice.saves = (1 - 1 / growth) / job.share_of(advice.parts + looping)
        advice.parts = advice.parts + looping
    advice.fix = f"{batches.enlarging(job.evidence, batch, batch * growth)} Or launch less, with {_GRAPHS}."
    advice.where = batches.set_at(job.evidence, batch)


def _slack_in_kernels(job: Breakdown) -> float:
    """Where the host is the limit, kernels are too small to fill the device, and a larger batch gains that too."""
    rates = throughput.of(job.evidence) if job.share(Use.LAUNCHES) > job.share(Use.WORK) else None
    known = [each for each in rates.operators if each.share_of_peak] if rates else []
    return sum((1 - (each.share_of_peak or 0)) * each.ms for each in known) / (sum(each.ms for each in known) or 1)


def advise(job: Breakdown) -> Iterator[Advice]:
    evidence, device = job.evidence, device_word(job.evidence)
    if not (parts := job.leaves(Use.LAUNCHES, Use.OPTIMIZER_WAIT)):
        return
    parts += job.leaves(Use.TINY_COPIES)
    advice = Advice(
        rule="host_bound",
        cause="host",
        parts=parts,
        least=LARGE_SHARE,
        setting=batches.LOOP * bool(batches.loop_over_items(evidence)),
        is_sure=bool(evidence.logs),
        title=f"The host cannot launch work as fast as the {device} finishes it",
        message=f"The {device} has nothing queued for {of_step(job, job.share_of(parts))}.{_mean_kernel(evidence)}",
        fix=f"Use a larger batch, or launch less: {_GRAPHS}.",
    )
    if is_gaudi(evidence):
        advice.fix = "Use a larger batch; in lazy mode call htcore.mark_step() after backward and after the optimizer."
    elif _has_no_model(evidence):  # And so no batch.
        advice.fix = f"Work on larger tensors in place of any loop there, or wrap that function in {_GRAPHS}."
    elif evidence.logs and (fitting := batches.growth_that_fits(evidence)):
        growth = min(fitting, batches.most_growth(evidence), _growth_that_fills(job))
        if growth == 1:
            advice.fix = f"Launch less: {_GRAPHS}."
        elif batch := batches.size_of(evidence):  # Without one, a step may use all of the data.
            _with_a_larger_batch(job, advice, batch, growth)
    if (slack := _slack_in_kernels(job)) and advice.saves == 1:
        work = job.leaves(Use.WORK)
        advice.saves = (total(parts) + slack * total(work)) / total(parts + work)
        advice.parts = parts + work
    if not all(each.is_sure for each in parts) and not evidence.logs:
        advice.saves = None
        advice.message += " Recording stacks or shapes slows the host, and there is no unprofiled step to compare."
    yield advice
