"""The model is called with one item, or a few, so each call reads all of its weights for next to no work."""

import re
from statistics import median

from .._measure import profile, throughput
from .._measure.evidence import Evidence
from .._probe import frames
from .._text import count
from ._finding import Finding, all_ranks, confidence, in_model_share, sampled_share

URGENCY = 1
MOST_ITEMS = 4
SAVED_SHARE = 0.5
LEAST_CALLS = 30
BATCH = 32
LARGE_CALL_BYTES = 1e6  # A smaller call's time goes mostly to starting it.
SMALL_INPUT = 8192  # Elements. Without shapes, only so small an input shows that a call has little to do.
FEW_TOKENS = 32
FLOPS_PER_BYTE = {"cpu": 8.0, "device": 150.0}  # From here on, a product is bound by compute.
EXPLAINS = (
    "host_bound",
    "small_batch",
    "slow_optimizer",
    "slow_kernel",
    "unfused_optimizer",
    "fp32_without_tensor_cores",
)


def _needed_share(evidence: Evidence, elements: float, tokens: float) -> float | None:
    """Of a step: what the operators would take even in a large batch."""
    rates = throughput.of(evidence)
    if rates is None:
        return 0.15 if elements <= SMALL_INPUT and tokens <= FEW_TOKENS else None
    balance = FLOPS_PER_BYTE["device" if evidence.on_device else "cpu"]

    def needed(rate: throughput.OperatorRate) -> float:
        if rate.flops_per_s and not re.search("bmm|attention", rate.name):  # Only these read weights.
            return min(1.0, rate.flops_per_byte / balance)
        return min(1.0, rate.bytes_per_call / LARGE_CALL_BYTES)

    return min(1.0, sum(each.ms * needed(each) for each in rates.operators) / evidence.usable[0].split.total)


def _in_calls_share(evidence: Evidence) -> float:
    """Outside training, with what a library does around each call at the same line, such as tokenising."""
    steps, in_model = evidence.profile.steps, in_model_share(evidence)
    if evidence.facts.trains or sampled_share(evidence, frames.MODEL) is None:
        return in_model
    calls = [
        each for line in profile.by_line(steps) if any(each.activity == frames.MODEL for each in line) for each in line
    ]
    around = profile.total(each for each in calls if not each.activity and each.place and each.place.inside)
    return in_model + around / profile.total(steps)


def judge(evidence: Evidence) -> Finding | None:
    log, calls = evidence.logs[0] if evidence.logs else None, evidence.facts.micro_batches
    if (
        log is None
        or not log.log.items
        or not calls
        or log.steps * calls < LEAST_CALLS
        or log.facts.wrapper == "pipeline"
    ):
        return None
    items, elements, tokens = (
        median(getattr(each, name) for each in log.log.items) / calls for name in ("samples", "elements", "tokens")
    )
    needed = _needed_share(evidence, elements, tokens)
    if not 0 < items <= MOST_ITEMS or needed is None:
        return None
    share = (_in_calls_share(evidence) - needed) * (1 - items / BATCH)
    if share < SAVED_SHARE:
        return None
    few = "one item" if items <= 1 else f"only {count(round(items), 'item')}"
    how = (
        f"Set batch_size={BATCH} in the DataLoader"
        if log.facts.batch_size
        else f"Stack {BATCH} inputs into a batch, with torch.stack"
    )
    return Finding(
        cause="batch",
        ranks=all_ranks(evidence),
        step_share=share,
        confidence=confidence(evidence),
        title=f"The model is given {few} at a time",
        message="Most of each call goes to reading weights and starting operators, which a batch would share. The "
        "saving is for the same items.",
        fix=f"{how}, or more." + " Check that the model still learns as well." * bool(log.facts.trains),
    )
