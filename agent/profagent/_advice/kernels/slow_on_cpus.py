"""Operators on CPUs that keep their cores busy, and have a faster form."""

import re
from collections.abc import Iterator

from ..._breakdown.parts import Use
from ..._breakdown.tree import Breakdown
from ..._measure import fixed_costs, items, profile, throughput
from ..._measure.evidence import Evidence
from ..._measure.throughput import OperatorRate
from ..._records import places
from ..._records.finding import PASTE
from ..._records.summary import OperatorWork
from ..._traces import arithmetic
from .. import batches, knobs
from ..advice import LARGE_SHARE, Advice
from ..words import of_step

LAYOUT_SPEED_UP, POOLING_SPEED_UP = 1.6, 4  # Only in channels_last does pooling use vector instructions.
# Converting a byte to the kernels' own layout and back takes as long as so many FLOPs. Those for channels_last need no
# conversion, but compute more slowly.
CONVERSION_FLOPS, SLOWER_KERNELS = 60, 1.15
LARGE_IMAGE = 3 * 128 * 128  # Elements. For a job that ends before the step with shapes.
CONV1D_SPEED_UPS = 2.5, 7
CSR_SPEED_UPS = 1.5, 6  # A backward pass has to transpose the matrix, so training gains less.
BF16_SPEED_UP, LEAST_BF16_SHARE = 4, 0.35
LEAST_CALL_MS = 0.5  # The time that one core takes for the smallest product that gains.
SLOW_DRAWS_BYTES_PER_S, RAND_SPEED_UP = 1e9, 2.5
_DROPOUT_BY_RAND = (
    "import torch; torch.nn.functional.dropout = lambda x, p=.5, training=True, inplace=False: "
    "x * torch.rand_like(x).ge_(p).div_(1 - p) if training and p else x"
)


def _calls(job: Breakdown, pattern: str) -> tuple[float, float]:
    """The calls of these operators in a step, and their milliseconds."""
    rank = job.evidence.usable[0]
    own, steps = [each for each in rank.operators if re.search(pattern, each.name)], max(1, rank.step_count)
    return sum(each.calls for each in own) / steps, sum(each.ms for each in own) / steps


def _share(job: Breakdown, ms: float) -> float:
    """Of the run's step, from the window's."""
    in_all = max(job.evidence.usable[0].split.compute, _calls(job, "^aten::")[1])
    return job.share(Use.WORK) * ms / (in_all or 1)


def _convolutions(evidence: Evidence) -> OperatorWork | None:
    work = evidence.work_of(evidence.usable[0])
    return next((each for each in work.operators if each.name == "aten::convolution"), None) if work else None


def _has_large_maps(evidence: Evidence) -> bool:
    """Convolutions move more activations than weights, whose gradients are slower in channels_last."""
    if (work := _convolutions(evidence)) and work.filter_bytes:
        return work.bytes > 2 * work.filter_bytes
    seen = items.of_rank(evidence.logs[0])
    return bool(seen and seen.elements >= LARGE_IMAGE * seen.samples > 0)


def _saved_in_convolutions(evidence: Evidence) -> float:
    """Converting costs by the byte, so it matters little where much is computed on each."""
    work = _convolutions(evidence)
    computing = work.flops / (work.flops + CONVERSION_FLOPS * work.bytes) if work and work.flops else 0.0
    return min(1 - 1 / LAYOUT_SPEED_UP, 1 - SLOWER_KERNELS * computing)


def _layout(job: Breakdown) -> Iterator[Advice]:
    evidence = job.evidence
    # Instance norm converts its input back, which costs far more than the convolutions gain.
    if evidence.facts.channels_last is not False or _calls(job, "instance_norm")[0]:
        return
    # The gradient of a long filter's input has taken over ten times as long in channels_last.
    if _calls(job, "convolution_backward")[0] and (evidence.facts.long_filters or not _has_large_maps(evidence)):
        return
    # In three dimensions, wide layers have been far slower in channels_last. Only shapes tell those apart.
    if evidence.facts.filters_in_3d and not _convolutions(evidence):
        return
    if knobs.is_under(evidence, "opacus/optimizers/optimizer.py"):
        return  # Its gradients for each sample come out wrong in another layout, and it does not say so.
    convolving, pooling = (
        _share(job, _calls(job, each)[1]) for each in ("conv|(batch|group)_norm", "pool[23]d|upsample")
    )
    parts = [each for each in job.leaves(Use.WORK, Use.SYSTEM) if each.use != Use.OPTIMIZER]
    if convolving and parts:
        saved = convolving * _saved_in_convolutions(evidence) + pooling * (1 - 1 / POOLING_SPEED_UP)
        yield Advice(
            rule="channels_first",
            cause="layout",
            parts=parts,
            saves=max(0.0, saved) / job.share_of(parts),
            least=LARGE_SHARE,
            title="Convolutions run in a slow memory layout",
            message=f"With their norms and pooling they take {of_step(job, convolving + pooling)}, and their tensors "
            "are not in the kernels' own layout.",
            fix=f"Call model.to(memory_format=torch.channels_last{'_3d' * evidence.facts.filters_in_3d}), and the same "
            "on each batch. Where .view() then fails, write .reshape().",
            where=places.of(evidence.logs[0].log.model_made_at),
            has_a_line=False,
        )


def _spanning_filters(job: Breakdown) -> Iterator[Advice]:
    """As in networks for text and EEG. The kernels work on several channels at once, and here there is only one."""
    work, parts = _convolutions(job.evidence), job.leaves(Use.MATRIX)
    if work and work.spanning_flops and parts:
        share = min(job.share_of(parts), _share(job, _calls(job, "conv")[1]) * work.spanning_flops / work.flops)
        usual, most = (share / job.share_of(parts) * (1 - 1 / each) for each in CONV1D_SPEED_UPS)
        yield Advice(
            rule="spanning_filters",
            cause="layout",
            parts=parts,
            saves=most,
            usually_saves=usual,
            least=LARGE_SHARE,
            comes_first=True,
            title="A 2-D convolution does the work of a 1-D one",
            message=f"Its input has one channel, and its filter spans a whole side. It takes {of_step(job, share)}; "
            f"the saving assumes a form that is up to {CONV1D_SPEED_UPS[1]} times as fast.",
            fix="Make that side the channels, and use conv1d. If it is the last side: "
            "F.conv1d(x[:, 0].mT, weight[:, 0].mT, bias).unsqueeze(-1). The result is the same.",
        )


def _sparse_format(job: Breakdown) -> Iterator[Advice]:
    work, parts = job.evidence.work_of(job.evidence.usable[0]), job.leaves(Use.MATRIX)
    if work and work.coo_share and parts:
        share = min(job.share_of(parts), _share(job, _calls(job, "^aten::addmm$")[1]) * work.coo_share)
        usual, most = (share / job.share_of(parts) * (1 - 1 / each) for each in CSR_SPEED_UPS)
        yield Advice(
            rule="sparse_format",
            cause="layout",
            parts=parts,
            saves=most,
            usually_saves=usual if job.evidence.facts.trains else None,
            least=LARGE_SHARE,
            comes_first=True,
            title="A sparse matrix is multiplied in the slow COO format",
            message=f"That takes {of_step(job, share)}, on one core. The saving assumes that it becomes up to "
            f"{CSR_SPEED_UPS[1]} times as fast.",
            fix="Convert it once, where it is made: matrix = matrix.to_sparse_csr(). The products stay as they are.",
            where=job.evidence.mention("sparse"),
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
    seen, (calls, ms) = items.of_rank(job.evidence.logs[0]), _calls(job, "^aten::(add)?mm$")
    has_many_rows = seen and max(seen.samples, seen.tokens) / 2 >= arithmetic.LEAST_FLOPS_PER_BYTE
    return ms if has_many_rows and job.evidence.facts.dtype == "float32" and ms >= LEAST_CALL_MS * calls else 0.0


def _without_a_switch(job: Breakdown) -> str:
    """Autocast around a library's loop can hand it bfloat16, which NumPy refuses. 'medium' leaves out convolutions."""
    facts = job.evidence.facts
    fix = "Call the model under `with torch.autocast('cpu', torch.bfloat16):`, and .float() on what goes to NumPy."
    if facts.trains:
        fix += " Around a whole fit(), add cache_enabled=False, or the model would keep using its first weights."
    multiplies = _calls(job, "mm$")[1] > _calls(job, "conv")[1]
    if multiplies and not facts.bf16_products and batches.is_called_by_a_library(job.evidence):
        medium = "Call torch.set_float32_matmul_precision('medium') at the start, which needs no other change."
        return f"{medium} To gain more, {fix[0].lower()}{fix[1:]}"
    return fix


def _precision(job: Breakdown) -> Iterator[Advice]:
    facts, parts = job.evidence.facts, job.leaves(Use.MATRIX)
    # A model that solves or factorises needs its digits.
    if not facts.cpu_has_bf16 or facts.autocast != "off" or _calls(job, "cholesky|linalg_(solve|eig|svd|inv|lu|qr)")[0]:
        return
    rates = speeds.operators if (speeds := throughput.of(job.evidence)) else []
    large_ms = _large_ms(job.evidence, rates) if rates else _large_without_shapes(job)
    share = min(job.share_of(parts), _share(job, large_ms))
    if share < LEAST_BF16_SHARE:
        return
    fix = knobs.mixed_precision(job.evidence, "bf16") or _without_a_switch(job)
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


def _dropout(job: Breakdown) -> Iterator[Advice]:
    """Some builds of torch draw its masks far more slowly than rand does. Others use MKL, which is faster."""
    functional = (each for each in job.evidence.profile.steps if each.library == "torch/nn/functional.py")
    samples = [each for each in functional if each.stack[0][2] == "dropout"]
    parts, seconds = job.holding(samples)
    rates = speeds.operators if seconds and (speeds := throughput.of(job.evidence)) else []
    slow = [each for each in rates if each.name == "aten::bernoulli_" and each.bytes_per_s < SLOW_DRAWS_BYTES_PER_S]
    if slow:
        share = min(seconds / job.steps.seconds, _share(job, slow[0].ms))
        yield Advice(
            rule="slow_dropout",
            cause="compute",
            parts=parts,
            saves=share / job.share_of(parts) * (1 - 1 / RAND_SPEED_UP),
            least=LARGE_SHARE,
            title="Dropout draws its masks slowly",
            message=f"That takes {of_step(job, share)}, on one core. torch.rand is {RAND_SPEED_UP} times as fast.",
            fix=f"To draw them that way, {PASTE}{_DROPOUT_BY_RAND}",
            where=profile.hottest(samples),
        )


def advise(job: Breakdown) -> Iterator[Advice]:
    if job.evidence.usable and job.evidence.logs and not job.evidence.has_device:
        yield from _layout(job)
        yield from _spanning_filters(job)
        yield from _sparse_format(job)
        yield from _precision(job)
        yield from _dropout(job)
