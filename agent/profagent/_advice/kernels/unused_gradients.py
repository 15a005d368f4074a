"""Gradients are recorded, or computed, and nothing uses them."""

from collections.abc import Iterator

from ..._breakdown.parts import Use
from ..._breakdown.tree import Breakdown
from ..._measure import busy
from ..._records import places
from ..advice import LARGE_SHARE, Advice

# Of the time in Python and short operators. Long ones gain nothing, unless their results cause page faults.
SAVED_SHARE = 0.2


def _of_fixed_weights(job: Breakdown) -> Iterator[Advice]:
    """Of a layer's three products, one is for its weights' gradient. It is often the slowest."""
    evidence, share = job.evidence, job.evidence.facts.needless_gradient_share
    parts = job.without_optimizer(Use.WORK, Use.LAUNCHES, Use.SYSTEM)
    if share and parts and evidence.facts.wrapper not in ("FSDP", "DeepSpeed"):  # Their optimizers hold copies.
        in_products = share * (busy.matrix_share(evidence.usable[0]) if evidence.usable else 1)
        advice = Advice(
            rule="unused_gradients",
            cause="recomputation",
            parts=parts,
            saves=in_products / 2,
            usually_saves=in_products / 3,
            least=LARGE_SHARE,
            title="The backward pass computes gradients for weights that nothing updates",
            message=f"No optimizer holds {share:.0%} of the weights that get gradients.",
            fix="Unless you read those gradients, call .requires_grad_(False) on those layers. Their inputs still get "
            "theirs. If they are meant to learn, give them to the optimizer.",
            where=places.of(evidence.logs[0].log.unlearned_made_at),
            has_a_line=False,
        )
        if evidence.facts.needless_backward or not evidence.facts.inputs_need_gradients:
            advice.saves, advice.comes_first = share * 2 / 3, True  # Their backward pass is twice the forward one.
        if not (evidence.facts.optimizer or evidence.facts.inputs_need_gradients):  # As with Grad-CAM's hooks.
            advice.fix = (
                "Call .requires_grad_(False) on the model, and then .requires_grad_(True) on the layer whose gradients "
                "you read. The backward pass then ends there."
            )
        if evidence.facts.needless_backward:
            advice.usually_saves = share / 2
            advice.fix = "Unless you read those gradients, call that model under `with torch.no_grad():`."
        yield advice


def _cleared(job: Breakdown) -> Iterator[Advice]:
    """That model has two backward passes, and each costs twice its forward pass."""
    if (share := job.evidence.facts.cleared_gradient_share) and job.evidence.logs:
        yield Advice(
            rule="unused_gradients",
            cause="recomputation",
            parts=job.without_optimizer(Use.WORK, Use.LAUNCHES, Use.SYSTEM),
            saves=share * 2 / 5,
            is_sure=False,
            title="A backward pass goes on through a model that does not learn from it",
            message="That model's gradients are cleared before its optimizer steps.",
            fix="In this loss, detach() what that model made, as in discriminator(fake.detach()).",
            where=places.of(job.evidence.logs[0].log.cleared_pass_at),
            has_a_line=False,
        )


def advise(job: Breakdown) -> Iterator[Advice]:
    yield from _of_fixed_weights(job)
    yield from _cleared(job)
    evidence, parts = job.evidence, job.leaves(Use.LAUNCHES if job.evidence.has_device else Use.WORK, Use.SYSTEM)
    if evidence.facts.trains is not False or not evidence.facts.records_gradients or not parts:
        return
    if not any(each.passes for log in evidence.logs for each in log.log.buckets):
        overhead = job.share(Use.LAUNCHES)
        if evidence.usable and not evidence.has_device:
            overhead = max(0.0, job.share(Use.WORK) - busy.in_long_calls(evidence, busy.SHORT_CALL_MS))
        yield Advice(
            rule="unused_gradients",
            cause="recomputation",
            parts=parts,
            saves=(SAVED_SHARE * overhead + job.share(Use.SYSTEM)) / job.share_of(parts),
            is_sure=False,
            comes_first=True,
            title="The model records gradients that nothing uses",
            message="No backward pass ran, yet each call keeps its activations for one.",
            fix="Call the model under `with torch.inference_mode():`.",
        )
