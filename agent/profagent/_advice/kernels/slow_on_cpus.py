"""Operators on CPUs that keep their cores busy, and have a faster form."""

import re
from collections.abc import Iterator

from ..._breakdown.parts import Use
from ..._breakdown.tree import Breakdown
from ..._measure import items, throughput
from ..._measure.throughput import OperatorRate
from ..._records import places
from .. import knobs
from ..advice import LARGE_SHARE, Advice
from ..words import of_step

SLOW_SHARE = 0.3  # Of the measured limit.
LAYOUT_SPEED_UP, USUAL_LAYOUT_SPEED_UP = 1.6, 1.35
DEEP_NETWORK = 16  # Batch norms. In a shallow one, converting at both ends costs what the layout saves.
BF16_SPEED_UP, LEAST_BF16_SHARE = 4, 0.35
# Below these, converting the tensors costs more than the product gains.
LEAST_CALL_FLOPS, LEAST_FLOPS_PER_BYTE = 2e7, 40
LEAST_CALL_MS = 0.5  # The time that one core takes for so many FLOPs.


def _calls(job: Breakdown, pattern: str) -> tuple[float, float]:
    """The calls of these operators in a step, and their milliseconds."""
    rank = job.evidence.usable[0]
    own, steps = [each for each in rank.operators if re.search(pattern, each.name)], max(1, rank.step_count)
    return sum(each.calls for each in own) / steps, sum(each.ms for each in own) / steps


def _share(job: Breakdown, ms: float) -> float:
    """Of the run's step, from the window's."""
    return job.share(Use.WORK) * min(1.0, ms / (job.evidence.usable[0].split.compute or 1))


def _activations_share(job: Breakdown) -> float:
    """Of the bytes that convolutions move, by the batch norms that follow them. Weights gain nothing from a layout."""
    work = job.evidence.work_of(job.evidence.usable[0])
    moved = {each.name: each.bytes for each in work.operators} if work else {}
    norms, convolutions = moved.get("aten::native_batch_norm"), moved.get("aten::convolution")
    return min(1.0, norms / convolutions) if norms and convolutions else 1.0


def _layout(job: Breakdown, rates: list[OperatorRate]) -> Iterator[Advice]:
    evidence = job.evidence
    # Instance norm converts its input back, which costs far more than the convolutions gain.
    if evidence.facts.channels_last is not False or _calls(job, "instance_norm")[0]:
        return
    slow = [each for each in rates if "conv" in each.name and (each.share_of_peak or 1) < SLOW_SHARE]
    ms = slow_ms = sum(each.ms for each in slow)
    title, gaining = "Convolutions run in a slow memory layout", 1.0
    if _calls(job, "native_batch_norm_backward")[0] >= DEEP_NETWORK:
        ms, gaining = _calls(job, "conv|batch_norm")[1], _activations_share(job)
    if slow_ms > ms / 2:
        speed = sum(each.ms * (each.share_of_peak or 0) for each in slow) / slow_ms
        title = f"Convolutions run at {speed:.0%} of the cores' speed"
    if share := _share(job, ms):
        parts = [each for each in job.leaves(Use.WORK, Use.SYSTEM) if each.use != Use.OPTIMIZER]
        saved = _share(job, ms - slow_ms / LAYOUT_SPEED_UP - (ms - slow_ms) / USUAL_LAYOUT_SPEED_UP)
        yield Advice(
            rule="channels_first",
            cause="layout",
            parts=parts,
            saves=gaining * saved / (job.share_of(parts) or 1),
            least=LARGE_SHARE,
            title=title,
            message=f"They take {of_step(job, share)}, and their tensors are not in the kernels' own layout.",
            fix="Call model.to(memory_format=torch.channels_last), and the same on each batch. Where .view() then "
            "fails, write .reshape().",
            where=places.of(evidence.logs[0].log.model_made_at),
            has_a_line=False,
        )


def _gains_from_bf16(rate: OperatorRate) -> bool:
    is_large = rate.flops_per_byte * rate.bytes_per_call >= LEAST_CALL_FLOPS
    return rate.format == "fp32" and rate.flops_per_byte >= LEAST_FLOPS_PER_BYTE and is_large


def _large_without_shapes(job: Breakdown) -> float:
    """A job may end before the step in which FLOPs are counted. Each row does 2 FLOPs with a weight of 4 bytes."""
    seen, (calls, ms) = items.of_rank(job.evidence.logs[0]), _calls(job, "^aten::(add)?mm$")
    has_many_rows = seen and max(seen.samples, seen.tokens) / 2 >= LEAST_FLOPS_PER_BYTE
    return ms if has_many_rows and job.evidence.facts.dtype == "float32" and ms >= LEAST_CALL_MS * calls else 0.0


def _precision(job: Breakdown, rates: list[OperatorRate]) -> Iterator[Advice]:
    facts, parts = job.evidence.facts, job.leaves(Use.MATRIX)
    # A model that solves or factorises needs its digits.
    if not facts.cpu_has_bf16 or facts.autocast != "off" or _calls(job, "cholesky|linalg_(solve|eig|svd|inv|lu|qr)")[0]:
        return
    large_ms = sum(each.ms for each in rates if _gains_from_bf16(each)) if rates else _large_without_shapes(job)
    share = min(job.share_of(parts), _share(job, large_ms))
    if share < LEAST_BF16_SHARE:
        return
    fix = "Call the model under `with torch.autocast('cpu', torch.bfloat16):`, and .float() on what goes to NumPy."
    if switch := knobs.mixed_precision(job.evidence, "bf16"):
        fix = switch
    elif facts.trains:
        fix += " Around a whole fit(), add cache_enabled=False, or the model would keep using its first weights."
    yield Advice(
        rule="fp32_on_cpus",
        cause="precision",
        parts=parts,
        saves=share / job.share_of(parts) * (1 - 1 / BF16_SPEED_UP),
        title="Matrix work runs in fp32, on a CPU that has bf16 instructions",
        message=f"Large products take {of_step(job, share)}; the saving assumes that they become {BF16_SPEED_UP} times "
        "as fast.",
        fix=f"{fix} Results then keep about three digits, so check them.",
    )


def advise(job: Breakdown) -> Iterator[Advice]:
    if job.evidence.usable and job.evidence.logs and not job.evidence.has_device:
        speeds = throughput.of(job.evidence)
        yield from _layout(job, speeds.operators if speeds else [])
        yield from _precision(job, speeds.operators if speeds else [])
