"""The sentences and table rows of `compare` and `fleet`, which the terminal and the page share."""

from .._analysis.compare import Change, Comparison
from .._analysis.fleet import Fleet
from .._text import count, duration

Table = tuple[str, list[str], list[list[object]]]


def headline(result: Comparison) -> str:
    if result.change is None:
        return "Cannot tell: the two have neither steps nor kernels in common to compare."
    way = f"{abs(result.change):.0%} {'more' if result.change > 0 else 'less'} time"
    if result.a_step_ms is None or result.b_step_ms is None:
        return f"B takes about {way} for the same work, judged by kernel counts; without steps, the noise is unknown."
    steps = f"{duration(result.a_step_ms / 1000)} → {duration(result.b_step_ms / 1000)}"
    if result.noise is None:
        return f"A step takes {way} in B ({steps}); with one step each, the noise is unknown."
    if not result.exceeds_noise:
        return f"No change beyond the noise: {steps} per step ({result.change:+.0%}, noise ±{result.noise:.0%})."
    return (
        f"B is {'slower' if result.change > 0 else 'faster'}: a step takes {way} ({steps}, noise ±{result.noise:.0%})."
    )


def _changes(changes: list[Change]) -> list[list[object]]:
    return [
        [each.name[:90], f"{each.a_ms:.2f}", f"{each.b_ms:.2f}", f"{each.b_ms - each.a_ms:+.2f}"] for each in changes
    ]


def comparison_tables(result: Comparison) -> list[Table]:
    times = ["A ms>", "B ms>", "change>"]
    fates = (("gone", result.findings_gone), ("new", result.findings_new), ("in both", result.findings_kept))
    tables: list[Table] = [
        ("What accounts for it", ["part", *times], _changes(result.parts)),
        ("Findings", ["finding", "fate"], [[each.title, fate] for fate, findings in fates for each in findings]),
        ("Kernels or operators that changed most", ["name", *times], _changes(result.operators[:5])),
    ]
    return [table for table in tables if table[2]]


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
