"""All ranks stopped making steps."""

from .._measure import hangs
from .._measure.evidence import Evidence
from .._text import duration
from ._finding import Finding

URGENCY = 4


def judge(evidence: Evidence) -> Finding | None:
    ranks = [rank for each in evidence.stacks for rank in each.ranks if evidence.job_step in ("", rank.job_step)]
    if not ranks or not any(each.stalled for each in evidence.stacks):
        return None
    groups = hangs.group(ranks)
    odd = next((group for group in groups if group.odd), None)
    stalled = max(min(rank.step_age for rank in ranks), evidence.budget.wind_down if evidence.budget else 0)
    return Finding(
        cause="hang",
        ranks=odd.ranks if odd else sorted(rank.rank for rank in ranks),
        lost_share=stalled / evidence.budget.total if evidence.budget else None,
        confidence="high" if odd else "low",
        title="All ranks stopped making steps",
        message=f"No step for {duration(stalled)}. {hangs.describe(groups)}",
        fix="Make every rank reach the same collectives in the same order. `profagent stacks` shows all frames.",
    )
