"""The model is wrapped in nn.DataParallel."""

from .._measure.evidence import Evidence
from .._measure.summary import Section
from .._measure.window import Window
from .._traces.table import Kind
from ._finding import Finding, all_ranks

URGENCY = 1


class Measured(Section):
    used: bool


def measure(window: Window) -> Measured | None:
    calls = window.trace.rows(Kind.OPERATOR, Kind.ANNOTATION, named=r"^DataParallel\.forward$")
    return Measured(bool(len(calls))) if window.has_device else None


def judge(evidence: Evidence) -> Finding | None:
    if not any(summary.device and section.used for summary, section in evidence.sections(Measured)):
        return None
    return Finding(
        cause="parallelism",
        ranks=all_ranks(evidence),
        title="The model uses DataParallel",
        message="One process drives all GPUs through one interpreter, and copies the model to them in each step.",
        fix="Use DistributedDataParallel, with one process per GPU.",
    )
