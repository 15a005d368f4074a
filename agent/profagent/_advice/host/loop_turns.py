"""A Python loop does in many small turns what one call could do, as over weights, heads, classes or positions."""

import re
from collections.abc import Iterator

from ..._breakdown.parts import Part, Use, total
from ..._breakdown.tree import Breakdown
from ..._measure import busy, pace, profile, sampled_loops
from ..._measure.sampled_loops import SampledLoop
from ..._probe import frames
from ..._records.archived import SourceLoop
from ..._records.summary import LoopWork
from .. import batches
from ..advice import LARGE_SHARE, Advice
from ..words import of_step

MOST_CALL_MS = 0.06  # With the Python around it. A loop that takes longer for each call does other work.
_PRODUCTS = {"aten::linear", "aten::matmul", "aten::mm", "aten::addmm"}
_IN_TURNS = "does in {} turns what one call could do"
_READS = r"aten::(item|is_nonzero|_local_scalar_dense)"
_PENALTY = (
    "If it is a penalty on the weights' squares, use the optimizer's weight_decay. For another norm, "
    "torch.stack(torch._foreach_norm(weights, p)) takes all of them at once."
)
_CHECK = (
    "If it checks or logs, do that every hundred steps. Or read one number: torch.nn.utils.get_total_norm(tensors), "
    "which is also NaN or infinite if any element is."
)
_UPDATE = (
    "Give lists of all tensors to torch._foreach_add_, _foreach_mul_ or _foreach_norm, under torch.no_grad(). For a "
    "moving average: torch._foreach_lerp_(averages, weights, 1 - decay)."
)
_DERIVATIVES = (
    "Take all derivatives in one pass: give torch.autograd.grad is_grads_batched=True and stacked grad_outputs, or use "
    "torch.func.vmap with torch.func.jacrev or grad."
)
_HEADS = (
    "If they are attention heads, give all of them one nn.Linear, view its result as (batch, heads, length, size), and "
    "call F.scaled_dot_product_attention once. Otherwise join their inputs into one batch."
)
_LAYERS = "If the turns call the same layers, join their inputs into one batch. If each has its own, stack the weights."
_OWN_LAYERS = (
    "Each turn has layers of its own. Stack their weights, and use torch.baddbmm, one convolution with groups, or one "
    "nn.Embedding with an offset for each turn."
)
_CELL = (
    "If it is a plain LSTM or GRU, give the whole sequence to nn.LSTM or nn.GRU. Otherwise multiply the inputs of all "
    "positions by their weights at once, before the loop."
)
_BROADCAST = (
    "Give the tensors one more dimension, and compute all turns at once. To count or add up by class or group, use "
    "torch.bincount or index_add_."
)


def _has_a_faster_form(work: LoopWork, source: SourceLoop) -> bool:
    has_gates = {"aten::sigmoid", "aten::tanh"} <= set(work.operators) and not _PRODUCTS.isdisjoint(work.operators)
    return source.is_independent or (has_gates and source.takes_items and work.is_uniform)


def _words(loop: SampledLoop) -> tuple[str, str]:
    """The end of the title, and the fix."""
    names = " ".join(loop.work.operators)
    multiplies = re.search(r"::(linear|conv\w*)\b", names)
    if not loop.source.is_independent:
        return "seems to compute a recurrent cell by hand, for {} positions", _CELL
    if any(each.activity == frames.BACKWARD for each in loop.samples):
        return "takes {} derivatives one by one", _DERIVATIVES
    if loop.work.is_over_weights and not multiplies:
        fix = _PENALTY if loop.work.backward else _CHECK if re.search(_READS, names) else _UPDATE
        return "takes {} weight tensors one by one", fix
    if multiplies and re.search(r"softmax.*matmul|matmul.*softmax|attention", names):
        return _IN_TURNS, _HEADS
    return _IN_TURNS, _OWN_LAYERS if loop.work.own_weights else _LAYERS if multiplies else _BROADCAST


def _lost(job: Breakdown, loop: SampledLoop, step_ms: float) -> tuple[list[Part], float]:
    work, steps = loop.work, job.evidence.profile.steps
    parts, seconds = job.holding_with_overhead(loop.samples)
    own = set(map(id, loop.samples))
    behind, in_backward = job.holding([e for e in steps if e.activity == frames.BACKWARD and id(e) not in own])
    parts, seconds = parts + behind * bool(work.backward), seconds + work.backward * in_backward
    optimizer = job.leaves(Use.OPTIMIZER_WAIT) * bool(work.own_weights)  # Its host code is for each tensor.
    if not job.evidence.has_device:
        return parts, seconds * (work.overhead if loop.source.is_independent else 1)  # A layer also fuses the work.
    small = job.leaves(Use.TINY_COPIES, Use.POINTWISE, Use.OTHER_WORK, Use.GAPS)
    kernels = work.calls * busy.SHORTEST_KERNEL_MS / step_ms * job.steps.seconds
    return parts + small + optimizer, seconds + min(total(small), kernels) + work.own_weights * total(optimizer)


def advise(job: Breakdown) -> Iterator[Advice]:
    evidence, step = job.evidence, pace.of(job.evidence)
    if not step:
        return
    items = batches.loop_over_items(evidence)
    for loop in sampled_loops.of(evidence, _has_a_faster_form):
        work, (parts, seconds) = loop.work, _lost(job, loop, step.ms)
        sampled_ms = step.ms * profile.total(e for e in loop.samples if not e.device_busy)
        does_other_work = sampled_ms / profile.total(evidence.profile.steps) > work.calls * MOST_CALL_MS
        if not seconds or does_other_work or (items and items.rows == work.turns):
            continue
        parts, (what, fix) = list(dict.fromkeys(parts)), _words(loop)
        yield Advice(
            rule="tiny_operators" if loop.source.is_independent else "recurrent_cells",
            cause="host",
            parts=parts,
            saves=seconds * (1 - 1 / work.turns) / total(parts),
            least=LARGE_SHARE,
            comes_first=True,
            rewrites={str(each.place) for each in loop.samples},
            title=f"A Python loop {what.format(work.turns)}",
            message=f"It calls {work.calls:,} small operators in a step"
            f"{', and the backward pass repeats them' * bool(work.backward)}. That takes "
            f"{of_step(job, seconds / job.steps.seconds)}."
            + " No turn seems to need another's result."
            * loop.source.is_independent,
            fix=fix,
            where=loop.where,
            has_a_line=False,
        )
