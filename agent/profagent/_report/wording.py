"""The sentences and table rows of `compare`, which the terminal and the page share."""

from .._analysis.compare import Change, Comparison
from .._text import duration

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
