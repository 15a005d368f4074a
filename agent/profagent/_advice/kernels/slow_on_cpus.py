"""Operators on CPUs that keep their cores busy, and have a faster form."""

from collections.abc import Iterator

from ..._breakdown.parts import Use
from ..._breakdown.tree import Breakdown
from ..._measure import items, profile, throughput
from ..._measure.evidence import Evidence
from ..._probe import frames
from ..._records import places
from ..._records.finding import PASTE
from ..._records.summary import OperatorWork
from .. import knobs, on_cpus
from ..advice import LARGE_SHARE, Advice
from ..words import hottest_in_library, line_that_spells, of_step

LAYOUT_SPEED_UP, POOLING_SPEED_UP = 1.6, 4  # Only in channels_last does pooling use vector instructions.
# Converting a byte to the kernels' own layout and back takes as long as so many FLOPs. Those for channels_last need no
# conversion, but compute more slowly.
CONVERSION_FLOPS, SLOWER_KERNELS = 60, 1.15
LARGE_IMAGE = 3 * 128 * 128  # Elements. For a job that ends before the step with shapes.
CONV1D_SPEED_UPS = 2.5, 7
CSR_SPEED_UPS = 1.5, 6  # A backward pass has to transpose the matrix, so training gains less.
_A_MASK = r"\w\[[^]]*(mask|[<>~]|[=!]=)|\.nonzero\("
SLOW_DRAWS_BYTES_PER_S, RAND_SPEED_UP = 1e9, 2.5
_DROPOUT_BY_RAND = (
    "import torch; torch.nn.functional.dropout = lambda x, p=.5, training=True, inplace=False: "
    "x * torch.rand_like(x).ge_(p).div_(1 - p) if training and p else x"
)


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
    if evidence.facts.channels_last is not False or on_cpus.calls(job, "instance_norm")[0]:
        return
    # The gradient of a long filter's input has taken over ten times as long in channels_last.
    if on_cpus.calls(job, "convolution_backward")[0] and (evidence.facts.long_filters or not _has_large_maps(evidence)):
        return
    # In three dimensions, wide layers have been far slower in channels_last. Only shapes tell those apart.
    if evidence.facts.filters_in_3d and not _convolutions(evidence):
        return
    if knobs.is_under(evidence, "opacus/optimizers/optimizer.py"):
        return  # Its gradients for each sample come out wrong in another layout, and it does not say so.
    convolving, pooling = (
        on_cpus.share(job, on_cpus.calls(job, each)[1]) for each in ("conv|(batch|group)_norm", "pool[23]d|upsample")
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
        share = min(
            job.share_of(parts), on_cpus.share(job, on_cpus.calls(job, "conv")[1]) * work.spanning_flops / work.flops
        )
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
        share = min(job.share_of(parts), on_cpus.share(job, on_cpus.calls(job, "^aten::addmm$")[1]) * work.coo_share)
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


def _dropout(job: Breakdown) -> Iterator[Advice]:
    """Some builds of torch draw its masks far more slowly than rand does. Others use MKL, which is faster."""
    functional = (each for each in job.evidence.profile.steps if each.library == "torch/nn/functional.py")
    samples = [each for each in functional if each.stack[0][2] == "dropout"]
    parts, seconds = job.holding(samples)
    rates = speeds.operators if seconds and (speeds := throughput.of(job.evidence)) else []
    slow = [each for each in rates if each.name == "aten::bernoulli_" and each.bytes_per_s < SLOW_DRAWS_BYTES_PER_S]
    if slow:
        share = min(seconds / job.steps.seconds, on_cpus.share(job, slow[0].ms))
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


def _masks(job: Breakdown) -> Iterator[Advice]:
    parts, share = job.leaves(Use.OTHER_WORK), on_cpus.share(job, on_cpus.calls(job, "^aten::nonzero$")[1])
    if parts and share:
        forward = [each for each in job.evidence.profile.steps if each.activity in ("", frames.MODEL)]
        where = profile.hottest(line_that_spells(job.evidence, forward, _A_MASK))
        in_a_library = hottest_in_library(forward, "the forward pass")
        yield Advice(
            rule="mask_searches",
            cause="compute",
            parts=parts,
            saves=share / job.share_of(parts),
            least=LARGE_SHARE,
            title="Each use of a boolean mask as an index searches the whole mask",
            message=f"That takes {of_step(job, share)}.{in_a_library * (not where)}",
            fix="If the mask stays the same, turn it into positions once, with mask.nonzero(as_tuple=True), and index "
            "with those. Otherwise use torch.where or masked_fill.",
            where=where,
        )


def advise(job: Breakdown) -> Iterator[Advice]:
    if job.evidence.usable and job.evidence.logs and not job.evidence.has_device:
        yield from _layout(job)
        yield from _spanning_filters(job)
        yield from _sparse_format(job)
        yield from _dropout(job)
        yield from _masks(job)
