"""Turns advice into findings. Savings on one part multiply, so together they never claim more than the job's time."""

from math import sqrt

from .._breakdown.parts import Part, Use
from .._breakdown.tree import Breakdown
from .._measure import pace
from .._measure.stragglers import ENOUGH_STEPS
from .._records.finding import Finding
from .._text import duration
from . import round_trips
from .advice import LARGE_SHARE, SMALL_SHARE, Advice

LEAST_SECONDS = 0.5  # Of a logged job. Less may be the machine's noise, or a few samples' chance.
NEARLY_ALL = 0.9  # A fix that saves so much removes the work. It assumes no speed-up.
# Time that is not the job's to save, or of which nothing is known.
_NO_LOSS = (Use.PROFILING, Use.SUSPENDED, Use.NO_REQUESTS, Use.UNEXPLAINED, Use.GAPS)
_NO_ADVICE = "profagent has no advice for this. Look at whether the job can do without it."


def _without_advice(job: Breakdown, advised: set[Part]) -> list[Advice]:
    """A part that no module knows, or whose module failed, is still reported."""
    known = advised | set(job.root.useful())
    return [
        Advice(
            rule="other",
            cause="unknown",
            title=f"{each.seconds / job.training:.0%} of the training time goes to {each.name}",
            message=f"That is {duration(each.seconds)}.",
            fix=_NO_ADVICE,
            parts=[each],
        )
        for each in job.leaves(Use.STEPS, Use.PAUSES)
        if each not in known and each.use not in (*_NO_LOSS, Use.STEPS) and job.training
    ]


def _finding(job: Breakdown, advice: Advice, taken: dict[Part, float]) -> Finding:
    evidence, largest = job.evidence, advice.largest_part
    is_brief = not evidence.logs and all(each.step_count < ENOUGH_STEPS for each in evidence.usable[:1])
    placed = [each for top in job.root.walk() if largest in top.leaves() and (each := top.where)]
    passes_at, message = placed[-1] if placed and advice.has_a_line else None, advice.message
    is_its_own = largest.where or not evidence.has_device  # A device's work has only the line that calls the model.
    if advice.where and passes_at and is_its_own and str(passes_at) not in f"{advice.where} {message}":
        message += f" The time passes at {passes_at}."
    finding = Finding(
        rule=advice.rule,
        cause=advice.cause,
        title=advice.title,
        message=message,
        fix=advice.fix.replace("a local disk", "$JOBSCRATCH") if evidence.is_under_slurm else advice.fix,
        where=advice.where or passes_at,
        ranks=advice.ranks or largest.ranks or sorted(evidence.hosts),
        confidence="high" if advice.is_sure and largest.is_sure and not is_brief else "low",
    )
    if advice.saves is None:
        return finding
    seconds, in_steps = sum(taken.values()), sum(taken.get(each, 0.0) for each in job.steps.leaves())
    finding.lost_share = round_down(seconds / job.whole)
    if finding.confidence == "high":
        # An assumed speed-up may turn out as its square root, and half of a wait may stay.
        usual = advice.usually_saves or advice.saves
        low = 0.5 if usual >= NEARLY_ALL else 1 - sqrt(1 - usual)
        finding.least_lost_share = round_down(low / (min(1.0, advice.saves) or 1) * finding.lost_share)
    alone = f"{advice.seconds / job.whole:.0%}"
    if in_steps > seconds / 2:
        finding.step_share, step = round_down(in_steps / job.steps.seconds), pace.of(evidence)
        share = round_down(job.share_of(each for each in job.steps.leaves() if each in taken) * min(1.0, advice.saves))
        finding.expected_step_ms, alone = round(step.ms * (1 - share), 4) if step else None, f"{share:.0%} of a step"
    if seconds < 0.9 * advice.seconds:
        finding.message += f" Its cost is what the other fixes leave; alone, it could save {alone}."
    return finding


def round_down(share: float) -> float:
    return int(share * 10_000 + 1e-6) / 10_000


def findings(job: Breakdown, advice: list[Advice]) -> list[Finding]:
    """Costliest first. One of unknown cost stands between the large ones and the small."""
    advice = round_trips.joined(job, advice)
    advice = advice + _without_advice(job, {part for each in advice for part in each.parts})
    left, useful = {each: each.seconds for each in job.leaves()}, set(job.root.useful())
    least_seconds = LEAST_SECONDS if job.evidence.logs else 0.0
    found: list[tuple[float, Finding]] = []
    changed: set[str] = set()
    for each in sorted(advice, key=lambda each: (not each.comes_first, each.saves is None, -each.seconds)):
        fraction = 1.0 if each.saves is None else min(1.0, each.saves)
        taken = {part: left.get(part, 0.0) * fraction for part in each.parts}
        seconds = sum(taken.values())
        # Work can be made cheaper in several ways at once. A wait that another fix removes is gone.
        notable = each.seconds if each.saves and not useful.isdisjoint(each.parts) else seconds
        least = max(each.least, LARGE_SHARE) if each.saves is None else each.least
        is_small = notable < max(least * job.training, min(least_seconds, job.training / 4))
        if each.parts and each.least and (is_small or seconds < SMALL_SHARE / 5 * job.training):
            continue
        if each.setting and each.setting in changed:
            continue
        changed.add(each.setting)
        for part in each.parts if each.saves else ():
            left[part] = left.get(part, 0.0) - taken[part]
        is_bounded = not each.saves and any(not part.is_sure for part in each.parts)
        found.append((seconds if each.saves or is_bounded else LARGE_SHARE * job.training, _finding(job, each, taken)))
    return [finding for _, finding in sorted(found, key=lambda pair: -pair[0])]
