"""Uploads from pageable memory, which no kernel can hide."""

from .._measure.evidence import Evidence
from .._measure.functions import hottest
from .._measure.places import Place
from .._measure.summary import Cost
from .._measure.window import Window
from .._traces.names import PAGEABLE_UPLOAD
from .._traces.table import Kind
from ._finding import NOTABLE_SHARE, Finding, cost_share, in_every_step, of_step


class Measured(Cost):
    where: Place | None = None


def measure(window: Window) -> Measured | None:
    if not window.has_device:
        return None
    where = window.callers.maker_of(window.trace.rows(Kind.COPY, named=PAGEABLE_UPLOAD)) if window.callers else None
    return Measured(
        window.per_step(lambda device: device.spans(Kind.COPY, named=PAGEABLE_UPLOAD) & device.copies), where
    )


def judge(evidence: Evidence) -> Finding | None:
    share = cost_share(evidence, Measured)
    if share is None or share < NOTABLE_SHARE:
        return None
    pinned = (
        "Pin the tensors that the loop makes itself"
        if evidence.facts.pin_memory
        else "Set pin_memory=True in the DataLoader"
    )
    return in_every_step(
        evidence,
        share,
        cause="copies",
        title="Copies to the device come from pageable memory",
        message=f"They take {of_step(evidence, share)}, and cannot overlap with compute.",
        fix=f"{pinned}, and copy with .to(device, non_blocking=True).",
        where=hottest(evidence, by=Measured),
    )
