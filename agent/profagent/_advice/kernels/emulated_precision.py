"""The job asks for a 16-bit format on a CPU that has no instructions for it."""

from collections.abc import Iterator

from ..._breakdown.parts import Use
from ..._breakdown.tree import Breakdown
from ..._measure import items
from ..advice import LARGE_SHARE, Advice
from ..words import of_step

SPEED_UPS = {"bfloat16": 4, "float16": 8}
LEAST_ROWS = 8  # A product of fewer is bound by reading its weights, which are half as large in 16 bits.
ATTENTION_SPEED_UP = 8


def _in_16_bits(job: Breakdown) -> Iterator[Advice]:
    evidence, facts = job.evidence, job.evidence.facts
    name = facts.autocast if facts.autocast in SPEED_UPS else facts.dtype
    seen, parts = items.of_rank(evidence.logs[0]), job.leaves(Use.MATRIX) or job.leaves(Use.WORK)
    if name not in SPEED_UPS or not seen or not parts:
        return
    convolves = facts.channels_last is not None  # Each pixel is then a row.
    if (seen.tokens or seen.samples) / max(1, facts.micro_batches) < LEAST_ROWS and not convolves:
        return
    fix = "Turn autocast off, or the option for mixed precision."
    if facts.dtype in SPEED_UPS:
        fix = "Call model.float(), or load it with dtype=torch.float32. Its weights then take twice the memory."
    yield Advice(
        rule="emulated_precision",
        cause="precision",
        parts=parts,
        saves=1 - 1 / SPEED_UPS[name] if job.leaves(Use.MATRIX) else None,
        least=LARGE_SHARE,
        title=f"The model computes in {name}, which this CPU only emulates",
        message=f"That takes {of_step(job, job.share_of(parts))}. In float32, large products are about "
        f"{SPEED_UPS[name]} times as fast.",
        fix=fix,
        where=evidence.mention("autocast") if facts.dtype not in SPEED_UPS else None,
    )


def _in_attention(job: Breakdown) -> Iterator[Advice]:
    """Other products stay in float32 on such a CPU."""
    evidence, parts = job.evidence, job.leaves(Use.WORK)
    if not evidence.facts.bf16_products or not parts:
        return
    saves = None
    if evidence.usable:
        rank = evidence.usable[0]
        fused = sum(each.ms for each in rank.operators if "flash_attention" in each.name)
        saves = fused / (sum(each.ms for each in rank.operators) or 1) * (1 - 1 / ATTENTION_SPEED_UP)
    elif not any("attention" in frame[2].lower() for each in evidence.profile.steps for frame in each.stack):
        return
    yield Advice(
        rule="emulated_precision",
        cause="precision",
        parts=parts,
        saves=saves,
        least=LARGE_SHARE,
        is_sure=saves is not None,
        title="Attention may compute in bfloat16, which this CPU only emulates",
        message=f"The precision of matrix products is set to 'medium'. Fused attention is then about "
        f"{ATTENTION_SPEED_UP} times as slow.",
        fix="Call torch.set_float32_matmul_precision('highest'). If a library sets it, do so after that, or use its "
        "option.",
        where=evidence.mention("precision"),
    )


def advise(job: Breakdown) -> Iterator[Advice]:
    evidence = job.evidence
    if evidence.logs and not evidence.has_device and evidence.facts.cpu_has_bf16 is False:
        yield from _in_16_bits(job)
        yield from _in_attention(job)
