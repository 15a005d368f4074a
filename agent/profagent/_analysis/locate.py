"""Finds the line behind a finding that does not know its own, from the stack samples of the ranks that it names."""

from .._findings._finding import Finding
from .._measure import profile
from .._measure.evidence import Evidence
from .._measure.places import Place
from .._probe import frames, sampler
from .._probe.step_samples import PAUSES, START_UP

_OUTSIDE_TORCH = ("", frames.LOGGING, frames.CHECKPOINT, frames.ENVIRONMENT, frames.WAITING)
# For each cause, what the training thread does while it pays for it.
_ACTIVITIES = {
    "input": (frames.LOADER,),
    "host": _OUTSIDE_TORCH,
    "sync": ("",),
    "copies": ("",),
    "communication": (frames.COMMUNICATION, frames.BACKWARD),
    "compute": (frames.MODEL, ""),
    "garbage": _OUTSIDE_TORCH,
    "optimizer": (frames.OPTIMIZER,),
    "precision": (frames.MODEL,),
    "parallelism": (frames.MODEL,),
}
NOTABLE_SHARE = 0.1


def where(finding: Finding, evidence: Evidence) -> Place | None:
    if finding.cause not in (*_ACTIVITIES, "start-up") and finding.step_share is None:
        return None
    samples = evidence.profile if len(finding.ranks) in (0, len(evidence.hosts)) else evidence.profile_of(finding.ranks)
    if finding.cause == "start-up":
        return profile.hottest(samples.behind_waits(samples.during(START_UP)))
    steps = samples.steps or samples.during(START_UP, PAUSES)
    found = [each for each in steps if each.activity in _ACTIVITIES.get(finding.cause, (frames.MODEL,))]
    if finding.cause in ("sync", "copies"):  # The host waits in these without the GIL.
        found = [each for each in found if each.state != sampler.PYTHON]
    elif finding.cause in ("input", "host") and profile.total(found) < NOTABLE_SHARE * profile.total(steps):
        # The batch comes from the user's own pipeline, or the host is busy launching the model's kernels.
        others = _OUTSIDE_TORCH if finding.cause == "input" else (frames.MODEL,)
        found += [each for each in steps if each.activity in others]
    return profile.hottest(samples.behind_waits(found)) or profile.hottest(found)
