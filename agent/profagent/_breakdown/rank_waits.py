"""The waits in collectives that no single late rank explains. Times are shares of a step."""

from collections.abc import Iterable
from dataclasses import replace
from statistics import fmean

from .._measure import loader_bursts, profile, stragglers
from .._measure.evidence import Evidence
from .._measure.profile import Sample
from .._probe import frames, sampler
from . import sleeps
from .late_ranks import ENOUGH_SAMPLED_SECONDS, is_pipeline
from .parts import Part, Pool, Use, carve, total
from .usual import UsualRank

UNEVEN_SHARE = 0.1  # From so large an `unevenness`, the inputs explain a wait.


def is_wait_for_ranks(sample: Sample, evidence: Evidence) -> bool:
    """On CPUs. DDP waits at the end of the backward pass."""
    asleep = sample.activity == frames.BACKWARD and sample.state == sampler.IDLE
    return sample.activity == frames.COMMUNICATION or (asleep and bool(evidence.facts.backend))


def _asleep_in(samples: Iterable[Sample]) -> float:
    """At most. A sample shows sleep only if all the time since the last was, so a stack that shows any counts whole."""
    return sum(
        profile.total(own)
        for own in sleeps.by_stack(samples)
        if any(each.waits_for_helpers or each.state == sampler.IDLE for each in own)
    )


def _waits_on_cpus(usual: UsualRank) -> float:
    whole, evidence = profile.total(usual.samples), usual.evidence
    sure = profile.total(each for each in usual.samples if is_wait_for_ranks(each, evidence)) / whole
    asleep = sleeps.share(usual)
    if asleep is None or not evidence.facts.backend:
        return sure
    possible = [each for each in usual.samples if each.activity in (frames.BACKWARD, frames.COMMUNICATION)]
    others = (each for each in usual.samples if each.activity not in (frames.BACKWARD, frames.COMMUNICATION))
    return max(sure, min(asleep - _asleep_in(others) / whole, profile.total(possible) / whole))


def unevenness(evidence: Evidence) -> float:
    """How much smaller the mean rank's input is than the largest. Zero where one rank always has the largest."""
    by_rank = [{each.step: each.elements for each in log.log.items} for log in evidence.logs]
    steps = [[sizes[step] for sizes in by_rank] for step in set.intersection(*map(set, by_rank or [{}]))]
    if len(steps) < stragglers.ENOUGH_STEPS:
        return 0.0
    largest = list(map(max, steps))
    if any(list(own) == largest for own in zip(*steps, strict=True)):
        return 0.0
    return 1 - sum(map(fmean, steps)) / (sum(largest) or 1)


def add_waits_for_batches(root: Part, evidence: Evidence) -> None:
    """While one rank waits for a batch, the others wait for it. To them, that is uneven work or a slow step."""
    if len(evidence.logs) < 2 or not evidence.facts.backend:
        return
    late = [each for each in root.leaves(Use.LATE_RANK) if each.detail == "input"]
    own = [leaf for each in root.parts if each.use == Use.STEPS for leaf in each.leaves(Use.LOADER, Use.WORKER_STARTS)]
    wanted = replace(late[0]) if late else Part(Use.OTHERS_BATCHES, 0.0)
    wanted.seconds = loader_bursts.lost_by_all(evidence) - total(own + late)
    uneven = [each for each in root.leaves(Use.RANKS) if each.use in (Use.UNEVEN, Use.UNEXPLAINED)]
    carve(root, root.leaves(Use.SLOW_STEPS) + uneven, wanted)


def of(usual: UsualRank, late_share: float) -> list[Part]:
    evidence = usual.evidence
    samples = [each for each in usual.samples if is_wait_for_ranks(each, evidence)]
    steps = stragglers.common_steps(evidence.usable)
    in_window = fmean(each.split.share("communication") for each in usual.summaries) if usual.summaries else 0.0
    if not usual.has_device and profile.total(usual.samples) >= ENOUGH_SAMPLED_SECONDS:
        waits = _waits_on_cpus(usual)
    else:
        waits = usual.wait_in_run(in_window)
    pool = Pool(waits - late_share)
    if usual.has_device and profile.total(samples) < pool.left * profile.total(usual.samples) / 2:
        samples = []  # The device waits in collectives while the host is elsewhere.
    if is_pipeline(evidence):
        return [Part(Use.BUBBLE, pool.left, samples=samples)]
    if evidence.usable:
        transfer = stragglers.transfer_share(evidence.usable) * usual.stretch
    else:
        transfer = pool.left - unevenness(evidence)
    parts = [pool.take(Part(Use.TRANSFER, transfer, samples=samples))]
    # In a step or two, ranks may only have begun to record at different times.
    is_known = len(steps) >= stragglers.ENOUGH_STEPS or not evidence.usable
    return [*parts, Part(Use.UNEVEN if is_known else Use.UNEXPLAINED, pool.left, samples=samples)]
