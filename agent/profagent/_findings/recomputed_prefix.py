"""Text is generated without a key/value cache: each call is given all tokens so far, for one new token."""

from itertools import pairwise
from statistics import fmean

from .._measure.evidence import Evidence
from ._finding import Finding, all_ranks, in_model_share

URGENCY = 1
LEAST_GROWING_CALLS = 3
FIRST_CALLS = 8  # Later ones are looked at so seldom that another prompt may begin between two.
GROWING_SHARE = 0.5
LEAST_LENGTH = 16
EXPLAINS = ("one_at_a_time", "slow_kernel", "attention_by_hand", "math_attention")


def judge(evidence: Evidence) -> Finding | None:
    if not evidence.logs or evidence.facts.trains is not False:
        return None
    calls = [each for each in evidence.logs[0].log.items if each.tokens and each.samples]
    growing = [
        later.samples == earlier.samples
        and later.elements - earlier.elements == later.samples * (later.step - earlier.step)
        for earlier, later in pairwise(calls[:FIRST_CALLS])
    ]
    if sum(growing) < max(LEAST_GROWING_CALLS, GROWING_SHARE * len(growing)):
        return None
    if (length := fmean(each.elements / each.samples for each in calls)) < LEAST_LENGTH:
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
