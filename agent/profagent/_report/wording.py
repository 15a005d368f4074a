"""The sentences and table rows of `fleet`, which the terminal and the page share."""

from .._analysis.fleet import Fleet
from .._text import count

Table = tuple[str, list[str], list[list[object]]]


def fleet_headline(result: Fleet) -> str:
    scope = f"{count(result.runs, 'run')} of {count(result.users, 'user')}"
    if not result.causes:
        return f"No findings in {scope}."
    top = result.causes[0]
    cost = f"{top.gpu_hours:,.1f} GPU-hours" if top.gpu_hours else f"{top.node_hours:,.2f} node-hours"
    return f"In {scope}, {top.rule.replace('_', ' ')} ({top.cause}) costs most: up to {cost}."


def fleet_tables(result: Fleet) -> list[Table]:
    hours = ["GPU-hours>", "node-hours>"]
    causes: list[list[object]] = [
        [c.rule, c.cause, c.runs, c.users, f"{c.gpu_hours:.1f}", f"{c.node_hours:.2f}"] for c in result.causes
    ]
    jobs: list[list[object]] = [
        [
            j.job,
            j.user,
            j.name,
            j.finding,
            "?" if j.lost_share is None else f"{j.lost_share:.0%}",
            f"{j.gpu_hours:.1f}",
            f"{j.node_hours:.2f}",
        ]
        for j in result.jobs
    ]
    nodes: list[list[object]] = [[n.cluster, n.host, n.slow_runs, n.runs, n.users] for n in result.nodes]
    tables: list[Table] = [
        ("Causes that cost most", ["rule", "cause", "runs>", "users>", *hours], causes),
        ("Jobs that would gain most", ["job", "user", "name", "finding", "share>", *hours], jobs),
        ("Nodes that straggle for several users", ["cluster", "node", "slow runs>", "of runs>", "users>"], nodes),
    ]
    return [table for table in tables if table[2]]
