"""A loader starts its workers anew in each epoch."""

from .._measure import budget
from .._measure.evidence import Evidence
from .._text import count, duration
from ._finding import NOTABLE_SHARE, Finding, all_ranks

URGENCY = 2
LEAST_EPOCHS = 2
EXPLAINS = ("loader_starvation", "too_few_cpus")


def judge(evidence: Evidence) -> Finding | None:
    totals = evidence.budget
    if not totals or not totals.step_time:
        return None
    log = max(evidence.logs, key=lambda each: each.log.restarts.seconds)
    epochs, seconds = log.log.restarts
    # An epoch's first batch takes one worker its whole time to make, also where the workers stay.
    later_waits = max(0.0, budget.loader_wait(log) * log.steps - seconds) / max(1, log.steps - epochs)
    lost = seconds - epochs * later_waits * max(1, log.facts.loader_workers or 1)
    if epochs < LEAST_EPOCHS or lost < max(NOTABLE_SHARE * (totals.steps + totals.pauses), seconds / 2):
        return None
    return Finding(
        cause="input",
        ranks=all_ranks(evidence),
        step_share=lost / totals.steps,
        title="The loader starts its workers anew in each epoch",
        message=f"{count(epochs, 'epoch')} each waited {duration(seconds / epochs)} for new workers and their "
        "first batch.",
        fix="Set persistent_workers=True in the DataLoader, and make it once, outside the loop over epochs.",
        where=evidence.mention("loader"),
    )
