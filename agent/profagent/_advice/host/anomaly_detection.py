"""Autograd's anomaly detection stores a traceback for each operator, and checks each gradient for NaNs."""

from collections.abc import Iterator

from ..._breakdown.parts import Use
from ..._breakdown.tree import Breakdown
from ..._measure import profile
from ..._probe import frames, sampler
from ..advice import SMALL_SHARE, Advice


def _stores_a_traceback(sample: profile.Sample) -> bool:
    """That holds the GIL too briefly to be interrupted, so most such samples show the operator that follows."""
    is_python_in_a_pass = sample.activity in (frames.MODEL, frames.BACKWARD) and sample.state == sampler.PYTHON
    return is_python_in_a_pass or any(function.endswith("format_stack") for _, _, function in sample.stack)


def advise(job: Breakdown) -> Iterator[Advice]:
    evidence, steps = job.evidence, job.evidence.profile.steps
    if not job.leaves(Use.NAN_CHECKS) and not evidence.facts.anomaly_detection:
        return
    tracebacks = list(filter(_stores_a_traceback, steps))
    if evidence.has_device:  # Each check waits for the device, so none of the host's time is hidden.
        parts = job.steps.leaves(Use.NAN_CHECKS, Use.LAUNCHES, Use.READS, Use.HOST_CODE)
        share = job.share_of(parts)
    else:
        parts = job.steps.leaves(Use.WORK, Use.HOST_CODE, Use.SYSTEM, Use.NO_CORE)
        share = profile.total(tracebacks) / (profile.total(steps) or 1) + job.share(Use.NAN_CHECKS)
    is_costly = share >= SMALL_SHARE and job.share_of(parts) > 0
    yield Advice(
        rule="anomaly_detection",
        cause="anomaly",
        parts=parts if is_costly else [],
        saves=share / job.share_of(parts) if is_costly else None,
        least=0.0,
        comes_first=True,
        title="Autograd's anomaly detection is on",
        message="It stores a traceback for each operator of the forward pass, and checks each gradient for NaNs.",
        fix="It is meant for debugging. Remove torch.autograd.set_detect_anomaly(True), or detect_anomaly=True.",
        where=evidence.mention("anomaly") or profile.hottest(tracebacks),
    )
