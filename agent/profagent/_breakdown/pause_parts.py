"""Divides the time by which long steps exceeded ordinary ones. A rank's wait for another is that one's pause."""

from dataclasses import replace
from statistics import median

from .._measure import items, loader_cost, pauses, profile
from .._measure.evidence import Evidence
from .._measure.pauses import NamedPauses
from .._probe import frames, sampler
from .._probe.schema import LOADING, SUSPENDED, WARM_UP
from .parts import Part, Pool, Use, group, total

_USES = {
    frames.COMPILE: Use.COMPILING,
    pauses.ROLLOUTS: Use.FEEDING,
    pauses.ALTERNATING: Use.FEEDING,
    pauses.SLOW_STEPS: Use.SLOW_STEPS,
    SUSPENDED: Use.SUSPENDED,
    LOADING: Use.LOADER,
}
_NAMES = {frames.CHECKPOINT: "checkpoints", frames.COMPILE: "compiling", LOADING: "a loader that pauses read"}


def _is_vague(named: NamedPauses) -> bool:
    """It may be a wait for another rank. A wait lets go of the GIL."""
    in_python = profile.total(each for each in named.samples if each.state == sampler.PYTHON)
    is_own = named.is_own_function or (not named.cause and in_python > profile.total(named.samples) / 2)
    return named.cause in ("", frames.WAITING, pauses.SLOW_STEPS) and not is_own


def _ranks_like(evidence: Evidence, rank: int, named: NamedPauses) -> list[int]:
    """Only some ranks' pauses are named, so the others are matched by what their own logs say."""
    seconds = {
        log.rank: sum(each.seconds for each in log.log.paused_in if each[:2] == named.function)
        + sum(each.seconds for each in log.log.pauses if each.cause == named.cause == LOADING)
        for log in evidence.logs
    }
    return [each for each, own in seconds.items() if own > seconds[rank] / 2] or [rank]


def _use(evidence: Evidence, named: NamedPauses) -> Use:
    sizes = [each.elements for each in evidence.logs[0].log.items]
    if named.cause == pauses.SLOW_STEPS and sizes and max(sizes) > items.LARGER_INPUT * median(sizes):
        return Use.LARGE_STEPS
    if evidence.facts.trains is False and named.cause in ("", frames.WAITING):
        in_model = profile.total(each for each in named.samples if each.activity == frames.MODEL)
        # Such as an encoder's one call before its decoder's many.
        return Use.LARGE_STEPS if in_model > profile.total(named.samples) / 2 else Use.NO_REQUESTS
    return _USES.get(named.cause, Use.PAUSE)


def _part(evidence: Evidence, rank: int, named: NamedPauses) -> Part:
    use, function = _use(evidence, named), named.where.function if named.where and named.is_own_function else ""
    name = _NAMES.get(named.cause, named.cause) or function or named.phase or "other pauses"
    if use == Use.FEEDING:
        name = named.phase or name
    return Part(
        use,
        named.seconds,
        "" if use in (Use.LARGE_STEPS, Use.NO_REQUESTS) else name,
        where=named.where,
        samples=evidence.profile_of([rank]).behind_waits(named.samples),
        ranks=_ranks_like(evidence, rank, named),
        count=named.count,
        detail=named.cause,
        is_sure=not _is_vague(named),
    )


def _worker_starts(evidence: Evidence, waits: Part) -> Part:
    """Taken out of those waits."""
    starts = replace(waits, use=Use.WORKER_STARTS, name="", seconds=0.0, where=None, samples=[])
    if loader := loader_cost.in_pauses(evidence, waits.ranks[0]):
        batches = loader_cost.batches_in_pauses(loader)
        lost = loader_cost.lost_to_starts(loader.restarts, loader.paused, batches, loader.workers, loader.first_wait)
        starts.seconds = min(waits.seconds, lost)
    waits.seconds -= starts.seconds
    return starts


def _after_worker_starts(evidence: Evidence, slow: Part, others: float) -> Part:
    """Taken out of the slow steps. New workers all make batches at once, and a parent copies each page that it writes.

    Any other pause may lie between the epochs too.
    """
    seconds = min(slow.seconds, evidence.logs[0].log.paused_after_restarts - others)
    part = Part(Use.AFTER_WORKER_STARTS, seconds if seconds > slow.seconds / 2 else 0.0)
    slow.seconds -= part.seconds
    return part


def _in_other_steps(evidence: Evidence, named: NamedPauses) -> float:
    """The same function's pauses on ranks that have them at other times than the first. Each holds up all ranks."""
    paused = [each for log in evidence.logs for each in log.log.paused_in if each[:2] == named.function]
    if not evidence.facts.backend or not paused:
        return 0.0
    seen, seconds = set(paused[0].steps), 0.0
    for each in paused[1:]:
        seconds += each.seconds if each.steps and seen.isdisjoint(each.steps) else 0.0
        seen.update(each.steps)
    return seconds


def of(evidence: Evidence) -> Part:
    first = evidence.logs[0].rank
    own = [each for each in evidence.pauses.get(first, ()) if each.cause != WARM_UP]
    vague = [each for each in own if _is_vague(each)]
    parts, pool = [], Pool(waited := sum(each.seconds for each in vague))
    for each in own:
        if not _is_vague(each):
            parts.append(part := _part(evidence, first, each))
            for_others = pool.take(Part(part.use, _in_other_steps(evidence, each))).seconds
            part.count += round(part.count * for_others / (part.seconds or 1))
            part.seconds += for_others
    for rank, named in evidence.pauses.items():
        for each in named if rank != first else ():
            if not _is_vague(each) and each.cause != WARM_UP:
                same = next((part for part in parts if (part.detail, part.where) == (each.cause, each.where)), None)
                beyond = replace(each, seconds=each.seconds - (same.seconds if same else 0))
                part = pool.take(_part(evidence, rank, beyond))
                if same:
                    same.seconds += part.seconds
                else:
                    parts.append(part)
    parts += [_part(evidence, first, each).resize(each.seconds * pool.left / waited) for each in vague if waited > 0]
    parts += [_worker_starts(evidence, each) for each in parts if each.use == Use.LOADER]
    others = total(each for each in parts if each.use in (Use.PAUSE, Use.FEEDING, Use.COMPILING))
    parts += [_after_worker_starts(evidence, each, others) for each in parts if each.use == Use.SLOW_STEPS]
    return group(Use.PAUSES, sorted(parts, key=lambda each: -each.seconds))
