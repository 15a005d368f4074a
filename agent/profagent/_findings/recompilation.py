"""torch.compile keeps compiling after the first steps."""

from typing import ClassVar

from .._measure.evidence import Evidence
from .._measure.summary import Cost
from .._measure.window import Window
from .._traces.names import COMPILING
from .._traces.table import Kind
from . import _pauses
from ._finding import NOTABLE_SHARE, Finding, all_ranks, cost_share, of_step

_FIX = (
    "Run once with TORCH_LOGS=recompiles to see which guard fails; pad inputs to a few fixed shapes, or compile "
    "with dynamic=True."
)


class Measured(Cost):
    PART: ClassVar[str] = "host"


def measure(window: Window) -> Measured:
    return Measured(
        window.per_step(lambda device: device.spans(Kind.OPERATOR, Kind.ANNOTATION, named=COMPILING) & device.host)
    )


def judge(evidence: Evidence) -> Finding | None:
    finding = Finding(cause="compile", title="torch.compile keeps compiling", message="", fix=_FIX)
    share = cost_share(evidence, Measured)
    if found := _pauses.caused_by(evidence, "compile"):
        finding.ranks, finding.lost_share, finding.where = found.ranks, found.share, found.where
        finding.message = "After the first steps, " + found.description
    elif share is not None and share >= NOTABLE_SHARE and not evidence.logs:
        finding.ranks, finding.confidence = all_ranks(evidence), "low"
        finding.message = f"Compiling takes {of_step(evidence, share)}; the trace cannot say for how long that goes on."
    return finding if finding.message else None
