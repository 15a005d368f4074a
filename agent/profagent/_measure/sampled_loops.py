"""The user's loops inside a step, each with what a trace, its text and the samples show of it."""

from collections.abc import Callable
from typing import NamedTuple

from .._probe import frames
from .._records import places
from .._records.archived import SourceLoop
from .._records.places import Place
from .._records.summary import LoopWork
from . import profile
from .evidence import Evidence
from .profile import Sample

LEAST_UNLIKE_TURNS = 8  # A few that differ are a model's scales or tasks.
_RUNS_STEPS = (frames.LOADER, frames.OPTIMIZER, frames.ENVIRONMENT, frames.COMMUNICATION, frames.PREPARING)


class SampledLoop(NamedTuple):
    work: LoopWork
    source: SourceLoop
    where: Place
    samples: list[Sample]


def _in_the_source(evidence: Evidence, work: LoopWork) -> SourceLoop | None:
    """The trace has the line and the function's name. The samples add the file."""
    names = ((path, name.split(".")) for each in evidence.profile.steps for path, _, name in each.stack)
    paths = {path for path, parts in names if parts[-1] == work.function}
    return evidence.profile.innermost_loop(paths, work.line)


def _makes_steps(sample: Sample) -> bool:
    return sample.activity in _RUNS_STEPS or "torch/autograd/__init__.py:backward" in sample.library_calls


def of(evidence: Evidence, is_wanted: Callable[[LoopWork, SourceLoop], bool]) -> list[SampledLoop]:
    """Costliest first. Of loops inside each other, the outermost."""
    work = evidence.work_of(evidence.usable[0]) if evidence.usable and evidence.logs else None
    found = []
    for each in work.loops if work else ():
        source = _in_the_source(evidence, each) if each.is_uniform or each.turns >= LEAST_UNLIKE_TURNS else None
        if not source or not is_wanted(each, source) or evidence.facts.micro_batches >= each.turns:
            continue
        inside = [sample for sample in evidence.profile.steps if any(map(source.reaches, sample.stack))]
        if inside and not any(map(_makes_steps, inside)):
            stack = inside[0].stack
            where = places.at(stack, next(at for at, frame in enumerate(stack) if source.reaches(frame)))
            found.append(SampledLoop(each, source, Place(where.file, source.first, where.function, where.path), inside))
    kept: list[SampledLoop] = []
    for loop in sorted(found, key=lambda each: -profile.total(each.samples)):
        if set(map(id, loop.samples)).isdisjoint(id(sample) for each in kept for sample in each.samples):
            kept.append(loop)
    return kept
