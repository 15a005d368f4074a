"""A sample cannot tell a short sleep from an operator, so the thread's own clock says how long it slept."""

from collections import defaultdict
from collections.abc import Iterable
from statistics import fmean

from .._measure import profile
from .._measure.profile import Sample
from .._probe import frames, sampler
from .usual import UsualRank

# Of an operator's time: it waits for its other threads, or a virtual machine's host takes the core.
MOST_ASLEEP_AT_WORK = 0.25
LEAST_DIFFERENCE = 0.05


def share(usual: UsualRank) -> float | None:
    """Of a step."""
    uses = [log.log.cpu for log in usual.logs if log.log.cpu.wall > 0]
    return fmean(1 - (each.running + each.queued) / each.wall for each in uses) if uses else None


def by_stack(samples: Iterable[Sample]) -> list[list[Sample]]:
    found: dict[object, list[Sample]] = defaultdict(list)
    for each in samples:
        found[tuple(each.stack)].append(each)
    return list(found.values())


def _least_awake(sample: Sample, usual: UsualRank) -> float:
    """The others may have slept throughout, as DDP does at the end of the backward pass."""
    computing = (frames.MODEL, frames.OPTIMIZER, *(() if usual.evidence.facts.backend else (frames.BACKWARD,)))
    if sample.state == sampler.PYTHON:
        return sample.seconds
    return sample.seconds * (1 - MOST_ASLEEP_AT_WORK) * (sample.activity in computing and sample.state != sampler.IDLE)


def outside_the_model(usual: UsualRank) -> list[Sample]:
    """On CPUs. The samples of each stack that was mostly asleep, even if all of the spare time awake was its own."""
    asleep = share(usual)
    if asleep is None or usual.has_device:
        return []
    whole = profile.total(usual.samples)
    spare = (1 - asleep) * whole - sum(_least_awake(each, usual) for each in usual.samples)
    stacks = by_stack(each for each in usual.samples if not each.activity and each.state != sampler.PYTHON)
    # The clock covers other steps than the samples, so the two differ a little.
    least = 2 * max(abs(spare), LEAST_DIFFERENCE * whole)
    return [sample for own in stacks if least < profile.total(own) for sample in own]


def are_for_no_thread(usual: UsualRank) -> bool:
    """Otherwise a native library's threads may have worked meanwhile."""
    uses = (log.log.cpu for log in usual.logs)
    return all(use.user - (use.running - use.system) < (use.wall - use.running - use.queued) / 2 for use in uses)
