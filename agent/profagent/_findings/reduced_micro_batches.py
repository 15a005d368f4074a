"""DDP reduces the gradients of every micro-batch, where once for each step would do."""

import numpy as np

from .._measure import owners, stragglers
from .._measure.evidence import Evidence
from .._measure.summary import Section
from .._measure.window import Window
from .._traces.links import NO_ROW
from .._traces.table import Kind
from ._finding import NOTABLE_SHARE, Finding, cost_share, in_every_step, of_step

URGENCY = 2
LEAST_REDUCTIONS = 1.5
EXPLAINS = ("exposed_communication",)


class Measured(Section):
    reductions: float  # Backward passes that reduce, for each step of an optimizer.
    copying_ms: float  # On CPUs: into and out of DDP's buckets.


def measure(window: Window) -> Measured | None:
    trace = window.trace
    forwards = np.sort(
        trace.start[trace.rows(Kind.ANNOTATION, Kind.OPERATOR, named=r"^DistributedDataParallel\.forward$")]
    )
    steps = np.sort(trace.start[owners.optimizer_steps(trace)])
    if not len(forwards) or not len(steps):
        return None
    calls = trace.rows(Kind.OPERATOR, Kind.ANNOTATION, named=r"^(c10d::allreduce_|nccl:all_reduce)")
    calls = calls[trace.enclosing(calls, Kind.OPERATOR, named="AccumulateGrad") != NO_ROW]
    passes = np.unique(np.searchsorted(forwards, trace.start[calls[trace.start[calls] < steps[-1]]]))
    copying = window.per_step(
        lambda host: host.spans(Kind.OPERATOR, Kind.ANNOTATION, named=r"^torch(::|\.)distributed(::|\.)(ddp\.)?reducer")
    )
    return Measured(round(len(passes) / len(steps), 2), 0.0 if window.has_device else copying)


def judge(evidence: Evidence) -> Finding | None:
    sections = evidence.sections(Measured)
    if not sections or (reductions := sections[0][1].reductions) < LEAST_REDUCTIONS:
        return None
    exposed = stragglers.transfer_share(evidence.usable) + (cost_share(evidence, Measured, "copying_ms") or 0)
    if (share := exposed * (1 - 1 / reductions)) < NOTABLE_SHARE:
        return None
    return in_every_step(
        evidence,
        share,
        cause="communication",
        title="Gradients are reduced for every micro-batch",
        message=f"A step has {reductions:.2g} reductions where one would do, and they take "
        f"{of_step(evidence, exposed)}.",
        fix="Run every micro-batch but the last under `with model.no_sync():`. It must cover the forward pass too, "
        "not only backward.",
        where=evidence.mention("no_sync"),
    )
