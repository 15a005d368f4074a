"""All ranks wait for the DataLoader."""

from .._measure import budget
from .._measure.evidence import Evidence
from .._text import count, duration
from ._finding import Finding, all_ranks, confidence, device_word, of_step, typical
from ._loader_advice import loader_fix

LOADER_SHARE = 0.1
CPU_SHARE = 0.2  # There, workers take their cores from the model.
LEAST_LOADER_MS = 2.0  # Taking a batch from a worker costs about as much, so workers would not help.


def judge(evidence: Evidence) -> Finding | None:
    """Counts the wait that three quarters of the ranks have. A longer wait on a few is left to the straggler rule."""
    finding = Finding(
        cause="input",
        ranks=all_ranks(evidence),
        title="The job waits for its data loader",
        message="",
        fix=loader_fix(evidence.facts),
    )
    totals = evidence.budget
    if evidence.logs and totals and totals.step_time and totals.step_count >= 5 and not evidence.on_device:
        # Without a device, the wait of every step of the run is known, and profiling has not stretched it.
        wait = sorted(map(budget.loader_wait, evidence.logs))[len(evidence.logs) // 4]
        finding.step_share = min(1.0, wait / totals.step_time) if wait * 1000 >= LEAST_LOADER_MS else 0
        finding.message = (
            f"Over {count(totals.step_count, 'step')}, each waited {duration(wait)} of its "
            f"{duration(totals.step_time)} for the next batch."
        )
        if evidence.facts.accelerator or evidence.lacks_device_data:
            finding.confidence = "low"
            finding.message += " The device may have been working meanwhile; no trace shows it."
    elif typical(evidence.usable, lambda each: each.split.loader) >= LEAST_LOADER_MS:
        finding.step_share = sorted(each.split.share("loader") for each in evidence.usable)[len(evidence.usable) // 4]
        waiter = f"The {device_word(evidence)} sits idle" if evidence.on_device else "Nothing is computed"
        finding.message = f"{waiter} for {of_step(evidence, finding.step_share)} while the DataLoader makes a batch."
        finding.confidence = confidence(evidence)
        if evidence.logs and totals and totals.step_time:  # The device cannot have waited longer than the host did.
            finding.step_share = min(finding.step_share, max(map(budget.loader_wait, evidence.logs)) / totals.step_time)
    least = LOADER_SHARE if evidence.on_device or evidence.facts.accelerator else CPU_SHARE
    return finding if (finding.step_share or 0) >= least else None
