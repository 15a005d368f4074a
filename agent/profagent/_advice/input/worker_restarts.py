"""A loader starts its workers anew in each epoch."""

from collections.abc import Iterator

from ..._breakdown.parts import Part, Use, total
from ..._breakdown.tree import Breakdown
from ..._measure import loader_cost, profile
from ..._measure.evidence import Evidence
from ..._probe.schema import Loader, WorkerRestarts
from ..._records import places
from ..._spool.samples import WORKERS
from ..._text import count, duration
from .. import knobs
from ..advice import Advice
from ..words import BEGIN_ONCE, library_that_makes


def _lost_with_a_cache(job: Breakdown) -> list[Part]:
    """A worker fills its own copy of the dataset."""
    evidence, cache = job.evidence, job.evidence.mention("cache")
    if not cache or not evidence.logs or not evidence.logs[0].log.restarts.epochs:
        return []
    making = evidence.profile.during(WORKERS)
    filling = profile.total(each for each in making if (cache.path, cache.function) in each.functions)
    return job.steps.leaves(Use.LOADER, Use.NO_CORE) if filling > profile.total(making) / 2 else []


def _restarts(job: Breakdown, parts: list[Part]) -> tuple[WorkerRestarts, Loader | None, str]:
    """Of the loader that loses most, and words for a second one."""
    evidence, in_pauses = job.evidence, job.top(Use.PAUSES).leaves(Use.WORKER_STARTS)
    in_steps = max((log.log.restarts for log in evidence.logs), key=lambda each: each.seconds)
    second = loader_cost.in_pauses(evidence, in_pauses[0].ranks[0]) if in_pauses else None
    loaders = (each for each in evidence.logs[0].log.loaders if each.workers and not each.persistent)
    first = max((each for each in loaders if not each.paused), key=lambda each: each.epochs, default=None)
    restarts, other = in_steps, second
    if second and total(in_pauses) > total(parts) / 2:
        restarts, first, other = second.restarts, second, first if len(parts) > len(in_pauses) else None
    if not other:
        return restarts, first, ""
    place, own = (places.of(each.made_at) if each else None for each in (other, first))
    return restarts, first, " So does a second loader" + (f", at {place}." if place not in (None, own) else ".")


def _fix(evidence: Evidence, loader: Loader | None) -> str:
    keep = knobs.turn(evidence, knobs.PERSISTENT, True, False)
    keep_the_loader_too = knobs.sentence(keep, "make the loader once, outside the loop over epochs")
    if not loader or not loader.objects:
        return keep_the_loader_too
    if loader_cost.is_begun_in_each_step(evidence, loader):
        return BEGIN_ONCE
    maker = library_that_makes(loader)
    if loader.objects <= max(1, loader.epochs / 2):
        if not maker or "DataLoader" not in keep:
            return knobs.sentence(keep)
        staying = "persistent_workers=k.get('num_workers', 0) > 0"
        return knobs.sentence(keep) + knobs.past_a_library(maker, knobs.LOADER_CLASS, staying)
    if maker:
        return f"A library makes a new loader for each epoch, at {maker}. Give it fewer workers, or longer epochs."
    if loader.datasets > loader.epochs / 2:
        return "Each loader reads another dataset. Join those, as with ConcatDataset, or use fewer workers."
    return keep_the_loader_too


def advise(job: Breakdown) -> Iterator[Advice]:
    refilling, slow = _lost_with_a_cache(job), job.leaves(Use.AFTER_WORKER_STARTS)
    if parts := job.leaves(Use.WORKER_STARTS) + refilling + slow:
        (epochs, seconds), loader, others = _restarts(job, parts)
        advice = Advice(
            rule="worker_restarts",
            cause="input",
            parts=parts,
            title="The loader starts its workers anew in each epoch",
            message=f"{count(epochs, 'epoch')} each waited {duration(seconds / epochs)} for the workers to end, "
            f"start again and make a first batch.{others}",
            fix=_fix(job.evidence, loader),
            where=places.of(loader.made_at) if loader else None,
        )
        if slow:
            advice.message += f" The steps just after that took {duration(total(slow))} longer in all."
        if refilling:
            advice.saves, advice.comes_first, advice.has_a_line = epochs / (epochs + 1), True, False
            advice.message += f" They also lose the cache that they filled, at {job.evidence.mention('cache')}."
        yield advice
