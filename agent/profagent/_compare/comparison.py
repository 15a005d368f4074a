"""How the time for the same work changed from run A to run B, and whether by more than the noise."""

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from math import hypot, sqrt
from statistics import fmean, stdev

from msgspec import Struct

from .._analysis.verdict import Verdict, judge
from .._breakdown.tree import Breakdown
from .._measure import pace, profile
from .._measure.evidence import Evidence
from .._measure.pauses import EVALUATION, SLOW_STEPS, NamedPauses
from .._probe import frames
from .._probe.schema import LOADING
from .._probe.step_samples import START_UP
from .._records.finding import Finding
from .._records.summary import Summary, Total
from . import differences, machine_load, same_work
from .differences import Change, LineChange, Setting

LEAST_NOISE = 0.02  # Two runs of the same job differ by this much, however steady each is.
ENOUGH_LOGGED = 5
NOTABLE_SIZE_CHANGE = 0.25
# Student's t at 95%, by degrees of freedom.
_T_95 = {1: 12.7, 2: 4.3, 3: 3.2, 4: 2.8, 5: 2.6, 6: 2.4, 7: 2.4, 8: 2.3, 9: 2.3}
_NOTHING_IN_COMMON = "the two have no steps, kernels or operators in common to compare"
_PAUSE_NAMES = {
    frames.CHECKPOINT: "checkpoints",
    frames.COMPILE: "compiling",
    EVALUATION: "evaluation",
    LOADING: "loading in pauses",
}


class StartUp(Struct):
    """Time that is spent once, and so is no part of `change`."""

    a_ms: float
    b_ms: float
    a_first_batch_ms: float | None
    b_first_batch_ms: float | None
    steps: int  # A's. The totals are for their work, start-up included.
    a_total_ms: float
    b_total_ms: float


class Comparison(Struct):
    a: str
    b: str
    basis: str = "none"  # Or "step log", "traced steps", "kernel counts" or "operator counts".
    why_not: str | None = None  # Why there is no `change`.
    crashed: list[str] = []  # A sentence for each run that did.
    inconclusive: str | None = None  # What else could explain the change.
    a_step_ms: float | None = None
    b_step_ms: float | None = None
    a_pause_ms: float | None = None  # Recurring pauses, spread over the steps.
    b_pause_ms: float | None = None
    unit: str | None = None  # "tokens" or "samples", where both sides counted them.
    a_items: float | None = None  # In a step of the whole job.
    b_items: float | None = None
    scale: float = 1.0  # B's times are multiplied by this, to stand for as much work as A's.
    change: float | None = None
    noise: float | None = None
    exceeds_noise: bool | None = None
    start_up: StartUp | None = None
    settings: list[Setting] = []
    parts: list[Change] = []
    lines: list[LineChange] = []
    on_device: bool = False  # Then `operators` lists kernels.
    operators: list[Change] = []  # Those that both have.
    operators_gone: list[Change] = []
    operators_new: list[Change] = []
    device_operators: list[Change] = []
    findings_gone: list[Finding] = []
    findings_new: list[Finding] = []
    findings_kept: list[Finding] = []


@dataclass
class _Side:
    job: Breakdown
    pace: pace.Pace
    pauses: list[NamedPauses] = field(default_factory=list)  # Those that recur.
    one_time_ms: float = 0.0  # Of the other pauses.

    @property
    def evidence(self) -> Evidence:
        return self.job.evidence

    @property
    def steps(self) -> int:
        return max(1, self.evidence.logs[0].steps if self.evidence.logs else self.pace.steps)

    def per_step(self, seconds: float) -> float:
        return seconds * 1000 / max(self.steps - 1, 1)  # The first step is start-up.

    @property
    def pause_ms(self) -> float:
        return self.per_step(sum(each.seconds for each in self.pauses))

    @property
    def ms(self) -> float:
        return self.pace.ms + self.pause_ms

    @property
    def error(self) -> float:
        """A pause on a schedule is uncertain only by where the run ends. Stalls without a cause come by chance."""
        in_pauses = [
            each.seconds
            / each.count
            * (0.3 if each.cause not in ("", SLOW_STEPS) or each.is_own_function else sqrt(each.count))
            for each in self.pauses
        ]
        return hypot(stdev(self.pace.series) / sqrt(len(self.pace.series)), *map(self.per_step, in_pauses))

    def pause_parts(self) -> dict[str, float]:
        found: dict[str, float] = defaultdict(float)
        for each in self.pauses:
            found[_PAUSE_NAMES.get(each.cause, "pauses")] += self.per_step(each.seconds)
        return found

    def start_up(self) -> tuple[float, float | None] | None:
        """All of it, and the wait for the first batch in it."""
        evidence = self.evidence
        if totals := evidence.budget:
            loading = [each for each in evidence.profile.during(START_UP) if each.activity == frames.LOADER]
            return round(totals.start_up * 1000 + self.one_time_ms, 4), round(profile.total(loading) * 1000, 4) or None
        first = pace.traced_ranks(evidence)[0]
        return None if first.one_time_ms is None else (first.one_time_ms, first.first_batch_ms)


def _sort_pauses(*sides: _Side) -> None:
    """A kind of pause that recurs in one run counts in the other too, even if it fell only once there."""
    found = [
        [
            each
            for each in side.evidence.pauses.get(side.evidence.logs[0].rank, ())
            if each.count > 0 and each.cause not in same_work.NO_PAUSES
        ]
        for side in sides
    ]
    recurring = {frames.CHECKPOINT, EVALUATION, LOADING}
    for pauses in found:
        counts = sum((Counter({each.cause: each.count}) for each in pauses), Counter[str]())
        recurring |= {cause for cause, count in counts.items() if count > 1}
    for side, pauses in zip(sides, found, strict=True):
        side.pauses = [each for each in pauses if each.cause in recurring]
        side.one_time_ms = sum(each.seconds * 1000 for each in pauses if each.cause not in recurring)


def _sides(*jobs: Breakdown) -> tuple[_Side, _Side] | None:
    """Profiling slows a step, so both sides must be timed in the same way."""
    a, b = (each.evidence for each in jobs)
    logged, traced = (pace.logged(a), pace.logged(b)), (pace.traced(a), pace.traced(b))
    too_short = any(each is None or len(each.series) < ENOUGH_LOGGED for each in logged)
    first, second = traced if too_short and all(traced) else logged
    if not first or not second:
        return None
    sides = _Side(jobs[0], first), _Side(jobs[1], second)
    if a.logs and b.logs:
        _sort_pauses(*sides)
    return sides


def _sample_sizes(a: Evidence, b: Evidence) -> list[Setting]:
    """Larger images, say, are still as many samples."""
    elements, samples = same_work.in_unit(a, b, "elements"), same_work.in_unit(a, b, "samples")
    if not elements or not samples or elements.is_equal:
        return []
    old, new = elements.a / samples.a, elements.b / samples.b
    return [Setting("values in a sample", f"{old:,.0f}", f"{new:,.0f}")] * (abs(new / old - 1) > NOTABLE_SIZE_CHANGE)


def _compare_steps(result: Comparison, a: _Side, b: _Side) -> None:
    result.basis, result.a_step_ms, result.b_step_ms = a.pace.basis, round(a.pace.ms, 4), round(b.pace.ms, 4)
    if work := same_work.by_items(a.evidence, b.evidence):
        result.unit, result.a_items, result.b_items = work.unit, round(work.a, 2), round(work.b, 2)
        result.scale = work.a / work.b
        result.settings += _sample_sizes(a.evidence, b.evidence) if work.unit == "samples" else []
    elif ratio := same_work.by_shapes(a.evidence.usable, b.evidence.usable):
        result.scale = 1 / ratio
    b_ms = b.ms * result.scale
    result.change = round(b_ms / a.ms - 1, 4)
    if (freedom := min(len(a.pace.series), len(b.pace.series)) - 1) > 0:
        error = hypot(a.error, b.error * result.scale, b_ms * work.error if work else 0)
        result.noise = round(max(LEAST_NOISE, _T_95.get(freedom, 2.1) * error / a.ms), 4)
        result.exceeds_noise = abs(result.change) > result.noise
    # A run's start-up begins with Python, and a bare trace's only with the trace.
    if bool(a.evidence.logs) == bool(b.evidence.logs) and (old := a.start_up()) and (new := b.start_up()):
        totals = round(old[0] + a.steps * a.ms, 4), round(new[0] + a.steps * b_ms, 4)
        result.start_up = StartUp(old[0], new[0], old[1], new[1], a.steps, *totals)
    if a.evidence.logs and b.evidence.logs:
        result.a_pause_ms, result.b_pause_ms = round(a.pause_ms, 4), round(b.pause_ms, 4)
        times = (a.pace.ms, a.pause_ms), (b.pace.ms, b.pause_ms)
        result.lines = differences.lines(a.evidence, b.evidence, *times, result.scale)
    rows = differences.parts(a.job.steps, a.pace.ms, b.job.steps, b.pace.ms)
    result.parts = differences.changes(rows[0] | a.pause_parts(), rows[1] | b.pause_parts(), result.scale)
    if all(side.evidence.usable and pace.traced_ranks(side.evidence) for side in (a, b)):
        _compare_calls(result, pace.traced_ranks(a.evidence), pace.traced_ranks(b.evidence), per_step=True)


def _compare_windows(result: Comparison, *jobs: Breakdown) -> None:
    a, b = (each.evidence.usable for each in jobs)
    if not (work := same_work.by_calls(a[0], b[0])):
        return
    result.basis, result.scale = work[0], 1 / work[1] / (same_work.by_shapes(a, b) or 1)
    a_ms, b_ms = (fmean(each.split.total * max(each.step_count, 1) for each in ranks) for ranks in (a, b))
    result.change = round(b_ms * result.scale / a_ms - 1, 4)
    result.parts = differences.changes(*differences.parts(jobs[0].steps, a_ms, jobs[1].steps, b_ms), result.scale)
    _compare_calls(result, a, b, per_step=False)


def _compare_calls(result: Comparison, a: list[Summary], b: list[Summary], per_step: bool) -> None:
    def sums(table: Callable[[Summary], list[Total]], key: Callable[[str], str]) -> list[dict[str, float]]:
        return [differences.totals(each, table, key, per_step) for each in (a, b)]

    result.on_device = bool(a[0].kernels and b[0].kernels)
    if result.on_device:
        old, new = sums(lambda rank: rank.kernels, same_work.kernel_key(a[0], b[0]))
    else:
        old, new = sums(lambda rank: rank.operators, same_work.operator_key)
    for each in differences.changes(old, new, result.scale):
        if each.name in old and each.name in new:
            result.operators.append(each)
        else:
            (result.operators_gone if each.name in old else result.operators_new).append(each)
    old, new = sums(lambda rank: rank.device_operators or [], same_work.operator_key)
    result.device_operators = differences.changes(old, new, result.scale) if old and new else []


def _why_not(name: str, evidence: Evidence) -> str:
    spoiled_by = next((each.spoiled_by for each in evidence.ranks if each.spoiled_by), "")
    return f"too little of {name} is left to judge, because of {spoiled_by}" * bool(spoiled_by and not evidence.usable)


def _crash(name: str, verdict: Verdict) -> list[str]:
    ending = verdict.job.evidence.ending
    failures = [
        each
        for each in verdict.findings
        if each.rule == "hang" or (each.rule == "ending" and ending and ending.crashed)
    ]
    return [f"{name} did not finish. {each.title}." for each in failures[:1]]


def compare(a: Evidence, b: Evidence) -> Comparison:
    verdicts = judge(a), judge(b)
    jobs = [each.job for each in verdicts]
    before, after = ({(f.rule, f.cause): f for f in each.findings} for each in verdicts)
    result = Comparison(
        a.title,
        b.title,
        crashed=_crash("A", verdicts[0]) + _crash("B", verdicts[1]),
        settings=differences.settings(a, b),
        findings_gone=[finding for key, finding in before.items() if key not in after],
        findings_new=[finding for key, finding in after.items() if key not in before],
        findings_kept=[finding for key, finding in after.items() if key in before],
    )
    if sides := _sides(*jobs):
        _compare_steps(result, *sides)
        if result.exceeds_noise and (why := machine_load.could_explain(result, *jobs)):
            result.inconclusive, result.exceeds_noise = f"{why}. Run both again", False
        if same_work.may_differ_in_copies(a, b):
            why = "the runs may hold different numbers of copies of a pipeline, so their work is not known"
            result.inconclusive, result.exceeds_noise = why, False
    elif a.usable and b.usable:
        _compare_windows(result, *jobs)
    if result.change is None:
        result.why_not = _why_not("A", a) or _why_not("B", b) or _NOTHING_IN_COMMON
    return result
