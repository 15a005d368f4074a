"""What a run saved beside earlier runs of the same job: a cost has gone, and the same work takes less time."""

from collections.abc import Sequence
from math import hypot, sqrt
from statistics import stdev
from typing import Annotated

from msgspec import Meta, Struct

from .._advice import batches
from .._analysis.verdict import Verdict
from .._compare import same_work
from .._measure import pace
from .._measure.evidence import Evidence
from .._records.finding import Finding

LEAST_GAIN = 0.05
ENOUGH_STEPS = 5
MOST_FIXES, MOST_HOURS = 20, 1e9
# Another day or another node ends these, without anybody's doing.
_OF_THE_MACHINE = ("throttling", "busy_machine", "slowdown")
# The work stays when these go, so a run can also lose one by falling just short of its rule.
_OF_A_SETTING = ("small_batch", "one_at_a_time", "unfused_optimizer", "channels_first", "fp32_on_cpus", "page_faults")
_SETTINGS = ("micro_batches", "optimizer", "optimizer_mode", "channels_last", "dtype", "autocast", "compiled")
_NOT_PER_STEP = ("ending", "hang", "before_python", "start_up", "after_last_step", "after_python")

Figure = Annotated[float, Meta(ge=0, le=1e15)]
Positive = Annotated[float, Meta(gt=1e-9, le=1e15)]


class Timing(Struct):
    """How long one run took over its work."""

    job: str
    folder: Annotated[str, Meta(pattern=r"\A[\w+-]+\.\d+(~\d+)?\Z", max_length=200)]  # Beside the later run's.
    step_ms: Positive  # With its part of the pauses that recur.
    error: Figure  # Of `step_ms` and `items`, as a share.
    items: dict[str, Positive]  # In a step, by unit.
    start_up: Figure
    nodes: Figure
    settings: Annotated[str, Meta(max_length=1000)] = ""

    def scale_to(self, later: "Timing") -> float:
        """The later step's work over this one's, by the unit that flatters it least: smaller images are less work."""
        return min((later.items[unit] / self.items[unit] for unit in self.items if unit in later.items), default=1.0)

    def ms_for(self, later: "Timing") -> float:
        return self.step_ms * self.scale_to(later)


class PastCost(Struct):
    rule: str
    cause: str
    title: str
    ms: Figure  # In a step of `run`.
    run: Timing


class Saving(Struct):
    gone: Annotated[list[PastCost], Meta(min_length=1, max_length=MOST_FIXES)]
    before_ms: Positive  # What the work of this run's step took then.
    after_ms: Positive
    seconds: Figure
    gpu_hours: Annotated[float, Meta(ge=0, le=MOST_HOURS)]
    node_hours: Annotated[float, Meta(ge=0, le=MOST_HOURS)]


def _settings(evidence: Evidence) -> str:
    facts = evidence.facts
    allocator = sorted(name for name in facts.variables if name.startswith("MALLOC_"))
    return repr([batches.size_of(evidence), *(getattr(facts, name) for name in _SETTINGS), *allocator])[:1000]


def timing(verdict: Verdict, nodes: float) -> Timing | None:
    evidence = verdict.job.evidence
    steps, totals = pace.logged(evidence), evidence.budget
    if not steps or not totals or len(steps.series) < ENOUGH_STEPS:
        return None
    pauses = evidence.pauses.get(evidence.logs[0].rank, ())
    recurring = sum(each.seconds for each in pauses if each.count > 1 and each.cause not in same_work.NO_PAUSES)
    step_ms = steps.ms + 1000 * recurring / steps.steps
    amounts = {unit: found for unit in ("tokens", "samples", "elements") if (found := same_work.amount(evidence, unit))}
    in_items = max((each.error for each in amounts.values()), default=0.0)
    error = hypot(stdev(steps.series) / sqrt(len(steps.series)) / step_ms, in_items)
    run, items = evidence.runs[0], {unit: each.mean for unit, each in amounts.items()}
    once = max(0.0, totals.start_up + totals.pauses - recurring)
    return Timing(run.job, run.folder.path.name, step_ms, error, items, once, nodes, _settings(evidence))


def _is_the_jobs_own(finding: Finding) -> bool:
    return finding.rule not in _NOT_PER_STEP and (finding.rule != "straggler" or finding.where is not None)


def costs(verdict: Verdict, run: Timing) -> list[PastCost]:
    """Those that a later run may be rid of."""
    per_step = 1000 * verdict.job.whole / verdict.job.evidence.logs[0].steps
    return [
        PastCost(each.rule, each.cause, each.title, each.lost_share * per_step, run)
        for each in verdict.findings[:MOST_FIXES]
        if each.lost_share and _is_the_jobs_own(each)
    ]


def is_a_fair_baseline(verdict: Verdict) -> bool:
    return not any(each.rule in _OF_THE_MACHINE for each in verdict.findings)


def saving(earlier: Sequence[PastCost], run: Timing, left: Sequence[PastCost], steps: int, gpus: int) -> Saving | None:
    """Never more than the costs that went, nor than the time that fell. `earlier` has the oldest first."""
    gone, explained = [], 0.0
    oldest = {(each.rule, each.cause): each for each in reversed(earlier)}
    for cost in list(reversed(oldest.values()))[:MOST_FIXES]:
        was = cost.ms * cost.run.scale_to(run)
        now = sum(each.ms for each in left if (each.rule, each.cause) == (cost.rule, cost.cause))
        gain = 1 - run.step_ms / cost.run.ms_for(run)
        is_untouched = cost.rule in _OF_A_SETTING and cost.run.settings == run.settings
        if not is_untouched and now <= was / 2 and gain > LEAST_GAIN + 2 * hypot(run.error, cost.run.error):
            gone.append(cost)
            explained += was - now
    if not gone:
        return None
    first = max((each.run for each in gone), key=lambda each: each.ms_for(run))
    before_ms = first.ms_for(run)
    longer_start = max(0.0, run.start_up - first.start_up)  # As after torch.compile.
    seconds = max(0.0, min(explained, before_ms - run.step_ms) * steps / 1000 - longer_start)
    # A fix that takes more of a shared node pays for that part.
    dearer = max(0.0, run.nodes - first.nodes) * run.step_ms * steps / 1000
    node_seconds = max(0.0, seconds * min(first.nodes, run.nodes) - dearer)
    return Saving(gone, before_ms, run.step_ms, seconds, seconds * gpus / 3600, node_seconds / 3600)
