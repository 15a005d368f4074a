"""Text is generated without a key/value cache: each call is given all tokens so far, for one new token."""

from collections.abc import Iterator

from ..._breakdown.parts import Use
from ..._breakdown.tree import Breakdown
from ..._measure import fixed_costs, items
from ..advice import LARGE_SHARE, Advice

LEAST_LENGTH = 16
_FOR_ATTENTION = (
    "Keep the attention's keys and values between calls, and pass only the last token. With transformers, call "
    "model.generate(), or pass use_cache=True and past_key_values."
)
_FOR_RECURRENCE = "Keep the state between calls, and pass only the last token: out, state = rnn(last_token, state)."


def _is_recurrent(job: Breakdown) -> bool:
    steps = job.evidence.profile.steps
    return any(each.startswith("torch/nn/modules/rnn.py") for sample in steps for each in sample.library_calls)


def advise(job: Breakdown) -> Iterator[Advice]:
    lengths: list[float] = [each.signs.growing_input for each in job.evidence.usable[:1]]
    for log in job.evidence.logs[:1]:
        if items.grows_by_a_token(log) and (seen := items.of_rank(log)):
            lengths.append(seen.elements / seen.samples)
    if (length := max(lengths, default=0)) >= LEAST_LENGTH:
        # A call for one token still reads all weights, and starts as many operators.
        needed, working = fixed_costs.needed_share(job.evidence), job.share(Use.WORK)
        yield Advice(
            rule="recomputed_prefix",
            cause="cache",
            parts=job.leaves(Use.WORK),
            saves=(1 - 1 / length) * (min(1.0, needed / working) if needed and working else 1),
            least=LARGE_SHARE,
            comes_first=True,
            is_sure=False,
            title="Each new token is computed from the whole sequence again",
            message=f"The model's input grows by one token with each call, and has {length:,.0f} on average.",
            fix=_FOR_RECURRENCE if _is_recurrent(job) else _FOR_ATTENTION,
        )
