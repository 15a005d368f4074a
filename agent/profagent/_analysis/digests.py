"""The small file that each run leaves for `fleet`. Its owner can edit it, so its figures have bounds."""

from collections.abc import Sequence
from typing import Annotated, NamedTuple

from msgspec import Meta, Struct

from .._archive.records import Manifest, Time, Versioned
from .._measure.evidence import Evidence
from .verdict import Verdict

MOST_HOURS, MOST_NODES, MOST_GPUS, MOST_COSTS = 24 * 366, 100_000, 1_000_000, 200

Hours = Annotated[float, Meta(ge=0, le=MOST_HOURS)]
Hosts = Annotated[list[str], Meta(max_length=MOST_NODES)]


class Cost(Struct):
    rule: str
    cause: str
    title: str
    lost_share: Annotated[float, Meta(ge=0, le=1)] | None
    gpu_hours: float | None  # For older readers; this release derives it.
    hosts: Hosts


class Digest(Versioned):
    cluster: str
    job: str
    user: str
    name: str
    started: Time
    hours: Hours  # Of the job step that was judged, which is what each `lost_share` is a share of. 0 without steps.
    hosts: Hosts
    gpus: Annotated[int, Meta(ge=0, le=MOST_GPUS)]
    verdict: str
    step_ms: float | None
    costs: Annotated[list[Cost], Meta(max_length=MOST_COSTS)]
    # Release 0.1 wrote neither of these, and its costs can overlap.
    held_hours: Hours | None = None
    nodes: Annotated[int, Meta(ge=0, le=MOST_NODES)] = 0


class Held(NamedTuple):
    hours: float | None  # None where no node saw the job begin.
    nodes: int
    gpus: int


def allocation(started: float, manifests: Sequence[Manifest]) -> Held:
    ends = [each.ended or each.heartbeat for each in manifests if each.state != "unused"]
    gpus = {each.node: each.gpus for each in manifests}
    return Held(max(0.0, max(ends) - started) / 3600 if ends else None, len(gpus), sum(gpus.values()))


def digest(evidence: Evidence, verdict: Verdict) -> Digest:
    run, totals = evidence.runs[0], evidence.budget
    step_ms = (
        totals.step_time * 1000 if totals and totals.step_time else next((r.step_ms for r in evidence.ranks), None)
    )
    return Digest(
        cluster=run.info.cluster,
        job=run.job,
        user=run.info.user,
        name=run.name,
        started=run.info.started,
        hours=totals.total / 3600 if totals else 0.0,
        hosts=sorted(set(evidence.hosts.values()) - {""}),
        gpus=evidence.gpus,
        verdict=verdict.verdict,
        step_ms=step_ms,
        costs=[Cost(f.rule, f.cause, f.title, f.lost_share, f.gpu_hours, f.hosts[:64]) for f in verdict.findings],
        held_hours=allocation(run.info.started, run.manifests).hours,
        nodes=len(run.nodes),
    )
