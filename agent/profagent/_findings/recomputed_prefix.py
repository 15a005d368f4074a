"""Text is generated without a key/value cache: each call is given all tokens so far, for one new token."""

from .._measure import items
from .._measure.evidence import Evidence
from ._finding import Finding, all_ranks, in_model_share

URGENCY = 1
LEAST_LENGTH = 16
EXPLAINS = ("one_at_a_time", "slow_kernel", "attention_by_hand", "math_attention")


def judge(evidence: Evidence) -> Finding | None:
    log = evidence.logs[0] if evidence.logs else None
    seen = items.of_rank(log) if log and items.grows_by_a_token(log) else None
    if seen is None or (length := seen.elements / seen.samples) < LEAST_LENGTH:
        return None
    working = min((each.split.share("compute") for each in evidence.usable), default=in_model_share(evidence))
    return Finding(
        cause="cache",
        ranks=all_ranks(evidence),
        step_share=working * (1 - 1 / length),
        confidence="low",  # A call for one token still reads all weights, and starts as many operators.
        title="Each new token is computed from the whole sequence again",
        message=f"The model's input grows by one token with each call, and has {length:,.0f} on average.",
        fix="Keep the attention's keys and values between calls, and pass only the last token. With transformers, "
        "call model.generate(), or pass use_cache=True and past_key_values.",
    )
