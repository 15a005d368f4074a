"""Much of each batch is padding."""

from .._measure import items
from .._measure.evidence import Evidence
from ._finding import Finding, all_ranks, in_model_share, typical

PADDING_SHARE = 0.4
USUAL_PADDING = 0.1  # What is left of it where batches are grouped by length.


def judge(evidence: Evidence) -> Finding | None:
    seen = items.of_rank(evidence.logs[0]) if evidence.logs else None
    if seen is None or not seen.tokens or (padding := seen.padding / (seen.tokens + seen.padding)) < PADDING_SHARE:
        return None
    working = in_model_share(evidence, with_optimizer=False)
    if evidence.on_device:
        working = typical(evidence.usable, lambda each: each.split.share("compute"))
    is_fixed = len({each.elements / each.samples for each in evidence.logs[0].log.items if each.samples}) == 1
    return Finding(
        cause="padding",
        ranks=all_ranks(evidence),
        step_share=working * (1 - (1 - padding) / (1 - USUAL_PADDING)),
        title=f"{padding:.0%} of each batch is padding",
        message=f"A step holds {seen.tokens:,.0f} tokens and {seen.padding:,.0f} of padding, which the model "
        "computes on too.",
        fix="Pad each batch only to its longest row: padding='longest', or DataCollatorWithPadding. " * is_fixed
        + "Put rows of like length in one batch, as the Trainer's group_by_length does, or pack them.",
        where=evidence.mention("padding"),
    )
