"""Finds the ranks that the others wait for in every step, and what they do meanwhile. Times are shares of a step."""

from collections import defaultdict
from dataclasses import replace
from statistics import median

from .._measure import budget, profile, stragglers
from .._measure.evidence import Evidence
from .._measure.profile import Sample
from .._probe import frames
from .._records.archived import RankLog
from .._text import name_ranks
from .code import MODEL_ACTIVITIES
from .parts import Part, Use
from .usual import MOST_RANKS, UsualRank

LEAST_LOGGED_STEPS = 10
ENOUGH_SAMPLED_SECONDS = 2
LEAST_SHARE = 0.1  # With less, the whole run has contradicted the window.
_WAITS_FOR_OTHERS = (frames.BACKWARD, frames.COMMUNICATION)
_SHARED_WORK = (*MODEL_ACTIVITIES, frames.COMMUNICATION, frames.LOADER)


def is_pipeline(evidence: Evidence) -> bool:
    return evidence.facts.wrapper == "pipeline" or any(each.signs.between_stages for each in evidence.usable)


def _own_share(log: RankLog, cause: str, step_time: float) -> float | None:
    """What a rank spends on this cause, over the whole run."""
    if cause == "input":
        return budget.loader_wait(log) / step_time
    if cause == "host":
        busy, idle = log.log.device
        return idle / (busy + idle) if busy + idle >= ENOUGH_SAMPLED_SECONDS else None
    use = log.log.cpu  # A rank on a GPU spins while it waits, so there its CPU time says nothing.
    if cause != "compute" or use.steps < LEAST_LOGGED_STEPS or log.facts.accelerator:
        return None
    return use.running / use.steps / step_time


def _sampled_host_shares(evidence: Evidence) -> dict[int, float]:
    """On CPUs. A window misses a rank that is late only in some of its steps."""
    sampled = {log.rank: evidence.profile_of([log.rank]).steps for log in evidence.logs}
    return {
        rank: profile.total(each for each in own if each.activity not in _SHARED_WORK) / profile.total(own)
        for rank, own in sampled.items()
        if profile.total(own) >= ENOUGH_SAMPLED_SECONDS
    }


def _shares(evidence: Evidence, cause: str, step_time: float) -> dict[int, float]:
    if cause == "host" and not evidence.has_device and len(evidence.logs) <= MOST_RANKS:
        return _sampled_host_shares(evidence)
    return {log.rank: own for log in evidence.logs if (own := _own_share(log, cause, step_time)) is not None}


def _gap_in_run(evidence: Evidence, ranks: list[int], cause: str) -> float | None:
    """How much more of a step these ranks spend on the cause than the others. None where only the window tells."""
    totals, others = evidence.budget, sorted(set(evidence.hosts) - set(ranks))
    if not totals or not totals.step_time or evidence.usable[0].kind == "slowdown":
        return None
    if cause == "host" and not evidence.on_device:
        groups = [evidence.profile_of(group).steps for group in (others, ranks)]
        if min(map(profile.total, groups)) < ENOUGH_SAMPLED_SECONDS:
            return None
        waits = [[each for each in own if each.activity in _WAITS_FOR_OTHERS] for own in groups]
        return profile.total(waits[0]) / profile.total(groups[0]) - profile.total(waits[1]) / profile.total(groups[1])
    shares = _shares(evidence, cause, totals.step_time)
    late, usual = ([shares[rank] for rank in group if rank in shares] for group in (ranks, others))
    if not late or not usual:
        return None
    use = next(log.log.cpu for log in evidence.logs if log.rank in ranks)
    on_a_busy_machine = 1 + use.queued / use.running if cause == "compute" and use.running else 1
    return (median(late) - median(usual)) * on_a_busy_machine


def _in_window(evidence: Evidence) -> tuple[list[int], str, float] | None:
    found = stragglers.late_ranks(evidence.usable)
    if found is None:
        return None
    share = (found.others_wait_ms - found.own_wait_ms) / found.step_ms
    gap = _gap_in_run(evidence, found.ranks, found.cause)
    if gap is None and evidence.usable[0].kind != "slowdown":
        share = UsualRank(evidence).wait_in_run(share)
    share = share if gap is None else min(share, gap)
    return (found.ranks, found.cause, share) if share >= LEAST_SHARE else None


def _in_logs(evidence: Evidence) -> tuple[list[int], str, float] | None:
    step_time = evidence.budget.step_time if evidence.budget else None
    if not step_time or len(evidence.logs) < 2 or evidence.logs[0].steps < LEAST_LOGGED_STEPS:
        return None
    # A window that saw no late rank outweighs CPU times, which say less than the waits that the others measure.
    causes = ["input", *["host"] * bool(evidence.facts.backend)]
    causes += ["compute"] if evidence.facts.backend and not evidence.usable else []
    for cause in causes:
        shares = _shares(evidence, cause, step_time)
        usual = sorted(shares.values())[len(shares) // 4] if shares else 0.0
        # Waits for batches and CPU times differ by chance. The time outside the model does so far less.
        least = LEAST_SHARE if cause == "host" else stragglers.LATE_SHARE
        if ranks := [rank for rank, own in shares.items() if own - usual > least]:
            return ranks, cause, max(shares.values()) - usual
    return None


def _beyond_the_others(evidence: Evidence, ranks: list[int], cause: str) -> list[Sample]:
    """The late ranks' samples, as far as their lines take longer than the other ranks' do."""
    own, others = evidence.profile_of(ranks), evidence.profile_of(set(evidence.hosts) - set(ranks))
    if cause == "input":
        return own.behind_waits([each for each in own.steps if each.activity == frames.LOADER])
    samples = [each for each in own.steps if each.activity not in _WAITS_FOR_OTHERS]
    if any(each.device_busy is not None for each in samples):  # Elsewhere the host only waits for its device.
        causing = [each for each in samples if each.device_busy is False] if cause == "host" else []
        samples = causing or [each for each in samples if each.activity in MODEL_ACTIVITIES]
    usual: dict[str, float] = defaultdict(float)
    for each in others.steps:
        usual[str(each.place)] += each.seconds
    found = []
    for line in profile.by_line(samples):
        if (beyond := 1 - usual[str(line[0].place)] / (profile.total(line) or 1)) > 0:
            found += [replace(each, seconds=each.seconds * beyond) for each in line]
    return own.behind_waits(found or samples)


def all_loaders_are_slow(evidence: Evidence, late: Part) -> bool:
    """Only the slowest rank then waits for batches. The others' workers get ahead while those ranks wait for it."""
    workers = {each.facts.loader_workers for each in evidence.logs}
    if late.detail != "input" or len(workers) != 1 or not all(workers):
        return False
    groups = late.ranks, set(evidence.stack_samples) - set(late.ranks)
    own, others = (profile.total(evidence.profile_of(each).making_batches) for each in groups)
    return others > (1 - stragglers.LATE_SHARE) * own > 0


def of(evidence: Evidence) -> Part | None:
    """A pipeline's stages do unlike work, so none of them is late."""
    if is_pipeline(evidence):
        return None
    seen = _in_window(evidence)
    if not (found := seen or _in_logs(evidence)):
        return None
    ranks, cause, share = found
    samples, is_sure = _beyond_the_others(evidence, ranks, cause), bool(seen) or cause != "compute"
    return Part(Use.LATE_RANK, share, name_ranks(ranks), samples=samples, ranks=ranks, detail=cause, is_sure=is_sure)
