"""Much of the job passes before steady steps begin."""

from .._measure.evidence import Evidence
from .._text import duration
from ._finding import Finding, all_ranks

START_UP_SECONDS = 30
START_UP_SHARE = 0.3


def judge(evidence: Evidence) -> Finding | None:
    totals = evidence.budget
    if not totals or totals.start_up < max(START_UP_SECONDS, START_UP_SHARE * totals.total):
        return None
    if evidence.still_running:
        return None  # Early in any job, start-up is most of the time so far.
    return Finding(
        cause="start-up",
        ranks=all_ranks(evidence),
        lost_share=totals.start_up / totals.total,
        title="The job takes long to start",
        message=f"{duration(totals.start_up)} of {duration(totals.total)} passed before steady steps began.",
        fix="If this was a short trial, ignore it. Otherwise do more work per job, prepare data once in a CPU job, "
        "and keep TORCHINDUCTOR_CACHE_DIR between jobs.",
    )
