"""What changed from run A to run B, and whether by more than the noise."""

from math import sqrt
from statistics import fmean, median, stdev

from msgspec import Struct

from .._probe.steplog import WARM_UP_STEPS
from .evidence import Evidence
from .finding import Finding
from .summary import PARTS, Summary
from .verdict import judge

LEAST_NOISE = 0.02  # Two runs of the same job differ by this much, however steady each is.
_T_95 = {1: 12.7, 2: 4.3, 3: 3.2, 4: 2.8, 5: 2.6, 6: 2.4, 7: 2.4, 8: 2.3, 9: 2.3}


class Change(Struct):
    name: str
    a_ms: float
    b_ms: float


class Comparison(Struct):
    a: str
    b: str
    basis: str  # "step log", "traced steps", "kernel counts" or "none"
    a_step_ms: float | None
    b_step_ms: float | None
    change: float | None
    noise: float | None
    exceeds_noise: bool | None
    parts: list[Change]
    operators: list[Change]
    findings_gone: list[Finding]
    findings_new: list[Finding]
    findings_kept: list[Finding]


def _logged(evidence: Evidence) -> list[float]:
    buckets = evidence.logs[0].log.buckets if evidence.logs else []
    return [each.step_time * 1000 for each in buckets if each.first + each.steps > WARM_UP_STEPS + 1]


def _traced(evidence: Evidence) -> list[float]:
    return [step.ms for step in evidence.ranks[0].steps] if evidence.ranks else []


def _relative_work(a: list[Summary], b: list[Summary]) -> float | None:
    """Without steps: how much work B's window holds beside A's, judged by the calls of the kernels in both."""
    calls = {top.name: top.calls for top in a[0].kernels} if a and b else {}
    ratios = [top.calls / calls[top.name] for top in b[0].kernels if top.name in calls] if calls else []
    return median(ratios) if len(ratios) >= 3 else None


def _per_step(ranks: list[Summary], scale: float) -> dict[str, float]:
    totals: dict[str, float] = {}
    for rank in ranks:
        for top in rank.kernels or rank.operators:
            totals[top.name] = totals.get(top.name, 0) + top.ms * scale / max(rank.step_count, 1) / len(ranks)
    return totals


def compare(a: Evidence, b: Evidence) -> Comparison:
    before, after = ({(f.rule, f.cause): f for f in judge(each).findings} for each in (a, b))
    result = Comparison(
        a.title, b.title, "none", None, None, None, None, None, [], [],
        findings_gone=[finding for key, finding in before.items() if key not in after],
        findings_new=[finding for key, finding in after.items() if key not in before],
        findings_kept=[finding for key, finding in after.items() if key in before],
    )  # fmt: skip
    scale = 1.0
    logged = min(len(_logged(a)), len(_logged(b))) >= 5
    first, second = (_logged(a), _logged(b)) if logged else (_traced(a), _traced(b))
    if first and second and min(first) > 0:
        # Means, since a stall in every tenth step is time too.
        result.basis = "step log" if logged else "traced steps"
        result.a_step_ms, result.b_step_ms = round(fmean(first), 4), round(fmean(second), 4)
        result.change = round(fmean(second) / fmean(first) - 1, 4)
        if (freedom := min(len(first), len(second)) - 1) > 0:
            error = sqrt(stdev(first) ** 2 / len(first) + stdev(second) ** 2 / len(second))
            result.noise = round(max(LEAST_NOISE, _T_95.get(freedom, 2.1) * error / fmean(first)), 4)
            result.exceeds_noise = abs(result.change) > result.noise
    elif work := _relative_work(a.measured, b.measured):
        result.basis, scale = "kernel counts", 1 / work
        result.change = round(b.measured[0].split.total * scale / a.measured[0].split.total - 1, 4)
    if a.measured and b.measured and result.basis != "none":
        for part in PARTS:
            old, new = (fmean(getattr(rank.split, part) for rank in each.measured) for each in (a, b))
            if old or new:
                result.parts.append(Change(part, round(old, 4), round(new * scale, 4)))
        old_tops, new_tops = _per_step(a.measured, 1.0), _per_step(b.measured, scale)
        result.operators = [
            Change(name, round(old_tops[name], 4), round(new_tops[name], 4)) for name in old_tops if name in new_tops
        ]
        for changes in (result.parts, result.operators):
            changes.sort(key=lambda each: -abs(each.b_ms - each.a_ms))
    return result
