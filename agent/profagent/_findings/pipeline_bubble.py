"""A pipeline's stages idle while it fills and drains."""

from statistics import fmean

from .._measure.evidence import Evidence
from .._measure.summary import Section
from .._measure.window import Window
from .._traces.table import Kind
from ._finding import Finding, in_every_step, of_step

URGENCY = 2
WAIT_SHARE = 0.2
GROWTH = 8  # Of the number of micro-batches.
EXPLAINS = ("exposed_communication", "imbalance", "straggler", "gpu_without_nccl")


class Measured(Section):
    between_stages: bool  # Most of its communication is sends and receives.


def measure(window: Window) -> Measured:
    trace = window.trace
    calls = trace.rows(Kind.OPERATOR, Kind.ANNOTATION, Kind.HOST_COLLECTIVE, named=r"^(c10d::|gloo:|nccl:)(send|recv)")
    rows = trace.rows(Kind.COLLECTIVE, Kind.HOST_COLLECTIVE)
    lengths = trace.end[rows] - trace.start[rows]
    # NCCL's all-to-all runs in the SendRecv kernel too, so the calls must show.
    pairwise = trace.mask(Kind.COLLECTIVE, Kind.HOST_COLLECTIVE, named="(?i)send|recv")[rows]
    return Measured(bool(len(calls) and lengths[pairwise].sum() > lengths.sum() / 2))


def judge(evidence: Evidence) -> Finding | None:
    facts, ranks = evidence.facts, evidence.usable
    if not ranks or not (
        facts.wrapper == "pipeline" or any(each.between_stages for _, each in evidence.sections(Measured))
    ):
        return None
    # The stage with most work waits least, and only that wait is the bubble.
    idle = min(each.split.share("communication") for each in ranks)
    idle = max(idle, min(fmean(each.split.share("communication") for each in ranks), 1.25 * idle))
    if idle < WAIT_SHARE:
        return None
    known = facts.micro_batches if facts.wrapper == "pipeline" else 0
    return in_every_step(
        evidence,
        idle * (1 - 1 / GROWTH),
        cause="bubble",
        title="The pipeline's stages wait for each other",
        message=f"Each idles for {of_step(evidence, idle)} while the pipeline fills and drains."
        + f" A step has {known} micro-batch{'es' * (known > 1)}." * bool(known),
        fix=f"Split each batch into more micro-batches{f', such as n_microbatches={GROWTH * known}' * bool(known)}, or "
        "use an interleaved schedule, such as ScheduleInterleaved1F1B.",
        where=evidence.mention("pipeline"),
    )
