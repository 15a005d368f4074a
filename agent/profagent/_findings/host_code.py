"""Much of each step goes to one function of the user's, outside the model, the loader and torch's operators."""

from .._measure import busy, profile
from .._measure.evidence import Evidence
from .._measure.profile import Sample
from .._probe import frames, sampler
from .._text import duration
from . import _pauses
from ._finding import Finding, all_ranks, typical

URGENCY = 1
FUNCTION_SHARE = 0.25
LEAST_SECONDS = 0.5  # Of samples in the function; fewer could be chance.
MOSTLY_OVERHEAD = 0.45
_FIXES = {
    frames.LOGGING: "Log every few hundred steps, and keep images and histograms for the end of an epoch.",
    frames.CHECKPOINT: "Save every few minutes, or use torch.distributed.checkpoint.async_save.",
    "": "Make it cheaper: use tensor or NumPy operations in place of Python loops, compute it once before the loop, or "
    "move it into a Dataset that a DataLoader's workers run.",
}
_DOING = {frames.LOGGING: "logging", frames.CHECKPOINT: "saving checkpoints"}
_PREFETCH = (
    "It waits, as for a server or a file. Fetch that ahead of time, in a thread or in a DataLoader's workers; copy "
    "the data to $JOBSCRATCH first; or do it less often."
)


def _is_host_work(sample: Sample, operators_are_few: bool) -> bool:
    """At a line of the user's, native code may be an operator, and a sleep may stand for a device."""
    if sample.activity not in (*_FIXES, frames.ENVIRONMENT) or sample.place is None:
        return False
    library = frames.in_library(sample.stack[0][0]) if sample.stack else None
    if sample.activity or (library and not library.startswith("torch/")):
        return sample.activity != "" or sample.state != sampler.IDLE
    return sample.state == sampler.PYTHON or (operators_are_few and sample.state == sampler.NATIVE)


def _waiting_function(samples: list[Sample]) -> list[Sample]:
    """One that the loop calls, and that reads a socket or leaves the CPU idle. The loop's own sleep sets its pace."""
    loops = {
        function for each in samples if each.activity in (frames.MODEL, frames.BACKWARD) for function in each.functions
    }
    outside = [each for each in samples if each.activity in ("", frames.WAITING) and each.state != sampler.PYTHON]
    called = (each for each in outside if each.place and (each.place.path, each.place.function) not in loops)
    function = next(iter(profile.by_function(called)), [])
    idle = profile.total(each for each in function if each.state == sampler.IDLE or each.activity)
    # Without a sample in the model, nothing shows which function is the loop.
    return function if loops and idle > profile.total(function) / 2 else []


def judge(evidence: Evidence) -> Finding | None:
    totals, samples = evidence.budget, evidence.profile
    if evidence.on_device or not totals or not totals.step_time or not samples.steps:
        return None  # With a device's trace, host_bound knows how much of this time the device hides.
    overhead = typical(evidence.usable, busy.overhead_share)
    outside_loader = [each for each in samples.steps if each.activity != frames.LOADER]
    candidates = samples.behind_waits(outside_loader)
    work = [each for each in candidates if _is_host_work(each, overhead >= MOSTLY_OVERHEAD)]
    waiting = _waiting_function(candidates) if evidence.facts.trains else []
    function = max([*profile.by_function(work)[:1], waiting], key=profile.total)
    share = profile.total(function) / profile.total(samples.steps)
    where = profile.hottest(function)
    if where is None or share < FUNCTION_SHARE or profile.total(function) < LEAST_SECONDS:
        return None
    kind = max(_FIXES, key=lambda activity: profile.total(each for each in function if each.activity == activity))
    kind = frames.WAITING if function is waiting else kind
    doing = _DOING.get(kind, f"in {where.function}, outside the model")
    on_device = bool(evidence.facts.accelerator) or evidence.lacks_device_data
    return Finding(
        cause=kind or "host",
        ranks=all_ranks(evidence),
        step_share=share,
        confidence="low" if on_device else "high",
        where=where,
        title=f"Each step spends {share:.0%} of its time {doing}",
        message=f"That is {duration(share * totals.step_time)} of {duration(totals.step_time)}, over the whole run."
        + " The device may have been working meanwhile; no trace shows it." * on_device,
        fix=_FIXES.get(kind, _PREFETCH) + _pauses.interval_line(evidence, kind),
    )
