"""What changed from run A to run B, and whether by more than the noise."""

from collections import defaultdict
from math import sqrt
from statistics import fmean, median, stdev

from msgspec import Struct

from .._findings._finding import Finding
from .._measure.evidence import Evidence
from .._measure.summary import PARTS, Summary
from .._probe.steplog import WARM_UP_STEPS
from .verdict import judge

LEAST_NOISE = 0.02  # Two runs of the same job differ by this much, however steady each is.
COSTLIEST_KERNELS = 12  # These show how much work was done; cheap ones may belong to set-up or logging.
OLDER_NAME_LENGTH = 160  # The first release archived names cut to this length.
# Student's t at 95%, by degrees of freedom.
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


def _cut_names(summaries: list[Summary]) -> bool:
    lengths = [len(total.name) for each in summaries[:1] for total in each.kernels]
    return max(lengths, default=0) == OLDER_NAME_LENGTH


def _relative_work(a: list[Summary], b: list[Summary], name_length: int | None) -> float | None:
    """Without steps: how much work B's window holds beside A's, judged by the calls of the kernels in both."""
    if not a or not b:
        return None
    calls = {total.name[:name_length]: total.calls for total in a[0].kernels[:COSTLIEST_KERNELS]}
    in_b = {total.name[:name_length]: total.calls for total in b[0].kernels[::-1]}
    ratios = [in_b[name] / calls[name] for name in calls if name in in_b]
    return median(ratios) if len(ratios) >= 3 else None


def _per_step(ranks: list[Summary], scale: float, name_length: int | None) -> dict[str, float]:
    sums: dict[str, float] = defaultdict(float)
    for rank in ranks:
        for total in rank.kernels or rank.operators:
            sums[total.name[:name_length]] += total.ms * scale / max(rank.step_count, 1) / len(ranks)
    return sums


def compare(a: Evidence, b: Evidence) -> Comparison:
    before, after = ({(f.rule, f.cause): f for f in judge(each).findings} for each in (a, b))
    result = Comparison(
        a.title, b.title, "none", None, None, None, None, None, [], [],
        findings_gone=[finding for key, finding in before.items() if key not in after],
        findings_new=[finding for key, finding in after.items() if key not in before],
        findings_kept=[finding for key, finding in after.items() if key in before],
    )  # fmt: skip
    scale = 1.0
    name_length = OLDER_NAME_LENGTH if _cut_names(a.ranks) or _cut_names(b.ranks) else None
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
    elif work := _relative_work(a.usable, b.usable, name_length):
        result.basis, scale = "kernel counts", 1 / work
        result.change = round(b.usable[0].split.total * scale / a.usable[0].split.total - 1, 4)
    if a.usable and b.usable and result.basis != "none":
        for part in PARTS:
            old, new = (fmean(getattr(rank.split, part) for rank in each.usable) for each in (a, b))
            if old or new:
                result.parts.append(Change(part, round(old, 4), round(new * scale, 4)))
        old_totals, new_totals = _per_step(a.usable, 1.0, name_length), _per_step(b.usable, scale, name_length)
        result.operators = [
            Change(name, round(old_totals[name], 4), round(new_totals[name], 4))
            for name in old_totals
            if name in new_totals
        ]
        for changes in (result.parts, result.operators):
            changes.sort(key=lambda each: -abs(each.b_ms - each.a_ms))
    return result
