"""Many runs at once, from the small digest that each leaves beside its report."""

from collections import defaultdict

from msgspec import Struct

from .._archive.records import Versioned
from .._measure.evidence import Evidence
from .verdict import Verdict


class Cost(Struct):
    rule: str
    cause: str
    title: str
    lost_share: float | None
    gpu_hours: float | None
    hosts: list[str]


class Digest(Versioned):
    cluster: str
    job: str
    user: str
    name: str
    started: float
    hours: float
    hosts: list[str]
    gpus: int
    verdict: str
    step_ms: float | None
    costs: list[Cost]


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
    )


class CauseRow(Struct):
    rule: str
    cause: str
    runs: int = 0
    users: int = 0
    gpu_hours: float = 0.0
    node_hours: float = 0.0


class JobRow(Struct):
    cluster: str
    job: str
    user: str
    name: str
    finding: str
    lost_share: float | None
    gpu_hours: float
    node_hours: float


class NodeRow(Struct):
    cluster: str
    host: str
    slow_runs: int
    runs: int
    users: int


class Fleet(Struct):
    runs: int
    users: int
    causes: list[CauseRow]
    jobs: list[JobRow]
    nodes: list[NodeRow]


def survey(digests: list[Digest], most_jobs: int) -> Fleet:
    causes: dict[tuple[str, str], CauseRow] = {}
    users: dict[tuple[str, str], set[str]] = defaultdict(set)
    blamed: dict[tuple[str, str], list[str]] = defaultdict(list)
    runs_on: dict[tuple[str, str], int] = defaultdict(int)
    jobs = []
    for run in digests:
        for host in run.hosts:
            runs_on[run.cluster, host] += 1
        rows = []
        for cost in run.costs:
            key = cost.rule, cost.cause
            node_hours = (cost.lost_share or 0) * run.hours * len(run.hosts)
            row = causes.setdefault(key, CauseRow(*key))
            users[key].add(run.user)
            row.runs, row.users = row.runs + 1, len(users[key])
            row.gpu_hours += cost.gpu_hours or 0
            row.node_hours += node_hours
            rows.append(
                JobRow(
                    run.cluster,
                    run.job,
                    run.user,
                    run.name,
                    cost.title,
                    cost.lost_share,
                    cost.gpu_hours or 0,
                    node_hours,
                )
            )
        jobs += sorted(rows, key=_worth)[:1]
        # On a job's only node, a straggler says nothing of the node.
        slow = [c for c in run.costs if c.rule == "throttling" or (c.rule == "straggler" and len(run.hosts) > 1)]
        for host in {host for cost in slow for host in cost.hosts}:
            blamed[run.cluster, host].append(run.user)
    nodes = [NodeRow(*node, len(by), runs_on[node], len(set(by))) for node, by in blamed.items() if len(set(by)) > 1]
    return Fleet(
        len(digests),
        len({run.user for run in digests}),
        sorted(causes.values(), key=_worth),
        sorted(jobs, key=_worth)[:most_jobs],
        sorted(nodes, key=lambda row: (-row.users, -row.slow_runs)),
    )


def _worth(row: CauseRow | JobRow) -> tuple[float, float]:
    return -row.gpu_hours, -row.node_hours
