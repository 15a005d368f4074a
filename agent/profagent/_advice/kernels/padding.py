"""Much of each batch is padding."""

from collections.abc import Iterator

from ..._breakdown.parts import Use
from ..._breakdown.tree import Breakdown
from ..._measure import items
from ..._measure.evidence import Evidence
from ..._records.places import Place
from .. import batches, knobs
from ..advice import LARGE_SHARE, Advice

ENOUGH_TOKENS = 1024  # On CPUs, a batch of so many is as quick for each token as a larger one.


def _fix(evidence: Evidence, seen: items.ItemsPerStep, line: Place | None) -> str:
    fix = batches.grouping(evidence)
    evidence.add_texts([line])
    if line and "pad_sequence(" in line.text and len(batches.row_sizes(evidence)) > 1:
        return fix
    if knobs.is_under_the_trainer(evidence):  # Dataset.map pads a thousand rows alike, whatever `padding` says.
        return f"Tokenize without padding=, and let a collator such as DataCollatorWithPadding pad each batch. {fix}"
    if len(batches.row_sizes(evidence)) == 1:
        return f"Pad each batch only to its longest row, as a tokenizer does with padding='longest'. {fix}"
    now, enough = batches.size_of(evidence), ENOUGH_TOKENS * seen.samples / (seen.tokens + seen.padding)
    if evidence.facts.trains is False and not evidence.has_device and now and now >= 2 * enough:
        smaller = batches.rounded_down(round(enough))
        option = knobs.flag(evidence, knobs.BATCH, now, None) or "the batch size"
        return f"{fix} If a library sorts them already, lower {option} to {smaller}, which pads less."
    return fix


def advise(job: Breakdown) -> Iterator[Advice]:
    seen = items.of_rank(job.evidence.logs[0]) if job.evidence.logs else None
    if not seen or seen.padding_share <= batches.USUAL_PADDING:
        return
    line = job.evidence.mention("padding")
    yield Advice(
        rule="padding",
        cause="padding",
        parts=job.without_optimizer(Use.WORK, Use.LARGE_STEPS),
        saves=1 - (1 - seen.padding_share) / (1 - batches.USUAL_PADDING),
        least=LARGE_SHARE,
        title=f"{seen.padding_share:.0%} of each batch is padding",
        message=f"A step holds {seen.tokens:,.0f} tokens and {seen.padding:,.0f} of padding, which the model computes "
        "on too.",
        fix=_fix(job.evidence, seen, line),
        where=line,
        has_a_line=False,
    )
