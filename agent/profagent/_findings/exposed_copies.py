"""Copies between host and device that no kernel hides. Uploads from pageable memory alone are pageable_copies."""

import numpy as np

from .._measure.evidence import Evidence
from .._measure.functions import hottest
from .._measure.intervals import Spans
from .._measure.places import Place
from .._measure.summary import Cost
from .._measure.window import Window
from .._traces.links import Indices
from .._traces.names import PAGEABLE_UPLOAD, TO_DEVICE, TO_HOST
from .._traces.table import Kind
from ._finding import NOTABLE_SHARE, Finding, cost_share, in_every_step, ms, of_step

EXPLAINS = ("pageable_copies",)
_SIDE_STREAM = "copy with non_blocking=True on a second stream, under torch.cuda.stream(side), while this one computes"


class Measured(Cost):
    pageable_uploads_ms: float
    # Whether hidden or not.
    uploads_ms: float
    downloads_ms: float
    pinned: bool  # Most of the costlier direction is.
    where: Place | None = None


def measure(window: Window) -> Measured | None:
    if not window.has_device:
        return None
    trace = window.trace
    uploads, downloads = trace.rows(Kind.COPY, named=TO_DEVICE), trace.rows(Kind.COPY, named=TO_HOST)

    def length(rows: Indices) -> float:
        return float((trace.end[rows] - trace.start[rows]).sum())

    costlier = max(uploads, downloads, key=length)
    return Measured(
        window.per_step(lambda device: device.spans(Kind.COPY, named=f"{TO_DEVICE}|{TO_HOST}") & device.copies),
        window.per_step(lambda device: device.spans(Kind.COPY, named=PAGEABLE_UPLOAD) & device.copies),
        window.per_step(lambda _: Spans.of(trace, uploads)),
        window.per_step(lambda _: Spans.of(trace, downloads)),
        length(np.intersect1d(costlier, trace.rows(Kind.COPY, named="Pageable"))) < length(costlier) / 2,
        window.callers.maker_of(costlier) if window.callers else None,
    )


def judge(evidence: Evidence) -> Finding | None:
    share = cost_share(evidence, Measured)
    if share is None or share - (cost_share(evidence, Measured, "pageable_uploads_ms") or 0) < NOTABLE_SHARE:
        return None
    own = evidence.sections(Measured)[0][1]
    if own.downloads_ms > own.uploads_ms:
        title = "Copies to the host hold up the device"
        into = "" if own.pinned else "make a buffer once with torch.empty(shape, pin_memory=True), and "
        fix = f"Keep results on the device, and download less. For the rest, {into}{_SIDE_STREAM}."
    else:
        title = "Copies to the device are not hidden behind compute"
        pin = "" if own.pinned else "pin it, and "
        fix = f"Fetch the next batch ahead: {pin}{_SIDE_STREAM}. Or send less: convert uint8 data on the device."
    return in_every_step(
        evidence,
        share,
        cause="copies",
        title=title,
        message=f"No kernel runs beside them for {of_step(evidence, share)}. Downloads take {ms(own.downloads_ms)}, "
        f"and uploads {ms(own.uploads_ms)}.",
        fix=fix,
        where=hottest(evidence, by=Measured),
    )
