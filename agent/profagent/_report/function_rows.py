"""The user's own functions, as the terminal and the page show them."""

from .._measure import functions
from .._measure.evidence import Evidence
from .console import Table

MOST_ROWS = 30
MOST_IN_BRIEF = 2


def brief(evidence: Evidence) -> str:
    """Those with the most host time. Empty without frames."""
    rows = functions.table(evidence)
    total = sum(each.host_ms for each in rows) or 1
    return ", ".join(
        f"{str(functions.place_of(each))[-60:]} {each.host_ms / total:.0%}" for each in rows[:MOST_IN_BRIEF]
    )


def tables(evidence: Evidence) -> list[Table]:
    rows: list[list[object]] = [
        [
            str(functions.place_of(each))[-160:],
            each.calls,
            *(f"{ms:.2f}" if ms >= 1 else f"{ms:.3g}" for ms in (each.host_ms, each.python_ms, each.device_ms)),
        ]
        for each in functions.table(evidence)[:MOST_ROWS]
    ]
    headers = ["function", "calls>", "host ms>", "outside operators>", "device ms>"]
    return [("Your functions", headers, rows)] if rows else []
