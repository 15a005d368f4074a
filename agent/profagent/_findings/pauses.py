"""Training stops now and then, for a checkpoint, an evaluation, logging, a wait or an unknown cause."""

from .._measure.evidence import Evidence
from . import _pauses
from ._finding import Finding

_TITLES_AND_FIXES = {
    "checkpoint": (
        "Checkpoints hold up training",
        "Save less often, or in the background: torch.distributed.checkpoint.async_save, or write to $JOBSCRATCH "
        "and copy from there.",
    ),
    "evaluation": ("Evaluation holds up training", "Evaluate less often or on a sample, and spread it over all ranks."),
    "logging": ("Logging holds up training", "Log less often, and draw images and histograms in another process."),
    "waiting": ("Training stops and waits", "Fetch what this line waits for ahead of time, in another thread."),
    "": ("Training stops now and then", "Do that work less often, or outside the training loop."),
}


def judge(evidence: Evidence) -> list[Finding]:
    return [
        Finding(
            cause=cause or "unknown",
            ranks=found.ranks,
            lost_share=found.share,
            confidence="high" if found.longest.is_own_function or cause not in ("", "waiting") else "low",
            where=found.where,
            title=title,
            message=found.description,
            fix=fix + _pauses.interval_line(evidence, cause),
        )
        for cause, (title, fix) in _TITLES_AND_FIXES.items()
        if (cause not in ("", "waiting") or evidence.facts.trains is not False)  # A server waits for its requests.
        and (found := _pauses.caused_by(evidence, cause))
    ]
