"""Matrix work runs in fp32, on a CPU that has faster instructions for bf16."""

from collections.abc import Iterator

from ..._breakdown.parts import Use
from ..._breakdown.tree import Breakdown
from ..._measure import fixed_costs, items, throughput
from ..._measure.evidence import Evidence
from ..._measure.throughput import OperatorRate
from ..._records.summary import OperatorWork
from ..._traces import arithmetic
from .. import batches, knobs, on_cpus
from ..advice import Advice
from ..words import of_step

BF16_SPEED_UP, LEAST_BF16_SHARE = 4, 0.35
LEAST_CALL_MS = 0.5  # The time that one core takes for the smallest product that gains.
LEAST_THIN_CALL_MS = 0.15  # Likewise, where the weights are converted only once.
_CONVERT_THE_MODEL = (
    "Convert the model itself, with .to(torch.bfloat16), or dtype='bfloat16' in from_pretrained or pipeline. Convert "
    "float inputs too, and call .float() on what goes to NumPy."
)


def _share_in_large_calls(own: OperatorWork) -> float:
    """Of an operator's time. One thin product may move more bytes than all of its others."""
    flops, moved = own.flops - own.small_flops, own.bytes - own.small_bytes
    if not own.small_flops and not arithmetic.is_large(flops / (own.calls or 1), moved / (own.calls or 1)):
        return 0.0  # A stored run may have only the sums.
    per_byte = fixed_costs.FLOPS_PER_BYTE["cpu"]
    return (flops + per_byte * moved) / (own.flops + per_byte * own.bytes)


def _large_ms(evidence: Evidence, rates: list[OperatorRate]) -> float:
    work = evidence.work_of(evidence.usable[0])
    shares = {each.name: _share_in_large_calls(each) for each in (work.operators if work else ()) if each.flops}
    return sum(each.ms * shares.get(each.name, 0.0) for each in rates if each.format == "fp32")


def _large_without_shapes(job: Breakdown) -> float:
    """A job may end before the step in which FLOPs are counted. Each row does 2 FLOPs with a weight of 4 bytes."""
    seen, (calls, ms) = items.of_rank(job.evidence.logs[0]), on_cpus.calls(job, "^aten::(add)?mm$")
    has_many_rows = seen and max(seen.samples, seen.tokens) / 2 >= arithmetic.LEAST_FLOPS_PER_BYTE
    return ms if has_many_rows and job.evidence.facts.dtype == "float32" and ms >= LEAST_CALL_MS * calls else 0.0


def _reading_weights(job: Breakdown) -> float:
    """Thin products do not repay converting their weights each time. Without training, those can stay converted."""
    facts, (calls, ms) = job.evidence.facts, on_cpus.calls(job, "^aten::(add)?mm$")
    return ms if facts.trains is False and facts.dtype == "float32" and ms >= LEAST_THIN_CALL_MS * calls else 0.0


def _without_a_switch(job: Breakdown) -> str:
    """Autocast around a library's loop can hand it bfloat16, which NumPy refuses. 'medium' leaves out convolutions."""
    facts = job.evidence.facts
    fix = "Call the model under `with torch.autocast('cpu', torch.bfloat16):`, and .float() on what goes to NumPy."
    if facts.trains:
        fix += " Around a whole fit(), add cache_enabled=False, or the model would keep using its first weights."
    multiplies = on_cpus.calls(job, "mm$")[1] > on_cpus.calls(job, "conv")[1]
    if multiplies and not facts.bf16_products and batches.is_called_by_a_library(job.evidence):
        medium = "Call torch.set_float32_matmul_precision('medium') at the start, which needs no other change."
        return f"{medium} To gain more, {fix[0].lower()}{fix[1:]}"
    return fix


def advise(job: Breakdown) -> Iterator[Advice]:
    if not job.evidence.usable or not job.evidence.logs or job.evidence.has_device:
        return
    facts, parts = job.evidence.facts, job.leaves(Use.MATRIX)
    # A model that solves or factorises needs its digits.
    if (
        not facts.cpu_has_bf16
        or facts.autocast != "off"
        or on_cpus.calls(job, "cholesky|linalg_(solve|eig|svd|inv|lu|qr)")[0]
    ):
        return
    rates = speeds.operators if (speeds := throughput.of(job.evidence)) else []
    large_ms = _large_ms(job.evidence, rates) if rates else _large_without_shapes(job)
    thin_ms = _reading_weights(job)
    share = min(job.share_of(parts), on_cpus.share(job, max(large_ms, thin_ms)))
    if share < LEAST_BF16_SHARE:
        return
    fix = knobs.mixed_precision(job.evidence, "bf16") or _without_a_switch(job)
    if thin_ms > 2 * large_ms:
        fix = _CONVERT_THE_MODEL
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
