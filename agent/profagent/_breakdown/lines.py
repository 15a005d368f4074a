"""The hottest lines of the user's code. Each part of the tree gives its time to the lines that its samples saw."""

from dataclasses import replace
from typing import Literal

from msgspec import field

from .._measure import profile
from .._measure.profile import Sample
from .._probe import frames
from .._records.places import Place, package_of
from .code import MODEL_ACTIVITIES
from .host_waits import waits_for_device
from .parts import Part, Use
from .tree import Breakdown

Beside = Literal["", "waits for the GPU", "while the GPU works"]


LEAST_INSIDE, MOST_INSIDE = 0.05, 3


class LibraryLine(Place, kw_only=True):
    share: float  # Of the job's time, for its whole function.


class Line(Place, kw_only=True):
    share: float  # Of the job's time.
    seconds: float
    device: Beside = ""  # Empty where the job has to wait for the line itself.
    imports: bool = False  # Most of its time goes to importing, as in torch's first optimizer.
    within: list[LibraryLine] = field(default_factory=list)  # The hottest functions of the library that it calls.


def timed(part: Part) -> list[Sample]:
    """Its samples, with the seconds that each stands for."""
    if (sampled := profile.total(part.samples)) > 0:
        return [replace(each, seconds=each.seconds * part.seconds / sampled) for each in part.samples]
    if not part.parts and part.where:
        return [
            Sample("", 0, 0, part.seconds, [(part.where.path, part.where.line, part.where.function)], "", part.where)
        ]
    return [sample for each in part.parts for sample in timed(each)]


def samples(job: Breakdown) -> list[Sample]:
    """With the seconds that each stands for in the tree."""
    return timed(job.root) if job.evidence.logs else job.evidence.profile.whole


def _beside(job: Breakdown, line: list[Sample]) -> Beside:
    busy = [each for each in line if each.device_busy]
    if profile.total(busy) <= profile.total(line) / 2:
        return ""
    on_the_host = {each.name for each in job.leaves(Use.HOST_CODE) if each.detail == frames.MODEL}
    if profile.place_of(line).function in on_the_host:  # Though the model calls it.
        return "while the GPU works"
    waits = (each for each in busy if waits_for_device(each) or each.activity in MODEL_ACTIVITIES)
    return "waits for the GPU" if profile.total(waits) > profile.total(busy) / 2 else "while the GPU works"


def _is_handed_on(sample: Sample) -> bool:
    """An optimizer or a gradient may be the library's own code. Otherwise its line only starts that work."""
    is_torch_s = sample.library.partition("/")[0] in profile.FRAMEWORKS
    return sample.activity == frames.IMPORT or (is_torch_s and sample.activity in (frames.BACKWARD, frames.OPTIMIZER))


def _within(line: list[Sample], whole: float) -> list[LibraryLine]:
    """While a device works, the host's line says nothing of what takes the time."""
    own = [each for each in line if not _is_handed_on(each) and not each.device_busy]
    found = []
    for function in profile.by_function(profile.inside_library(own))[:MOST_INSIDE]:
        place, share = profile.place_of(profile.by_line(function)[0]), round(profile.total(function) / whole, 4)
        if share >= LEAST_INSIDE and package_of(place.path) not in profile.FRAMEWORKS:
            found.append(LibraryLine(place.file, place.line, place.function, place.path, share=share))
    return found


def hottest(job: Breakdown, most: int) -> list[Line]:
    sampled, found = samples(job), []
    whole = job.root.seconds if job.evidence.logs else profile.total(sampled)
    for line in profile.by_line(sampled)[:most] if whole > 0 else ():
        place, seconds = profile.place_of(line), profile.total(line)
        known = place.file, place.line, place.function, place.path, place.inside
        found.append(
            Line(*known, share=round(seconds / whole, 4), seconds=round(seconds, 3), device=_beside(job, line))
        )
        found[-1].imports = profile.total(each for each in line if each.activity == frames.IMPORT) > seconds / 2
        found[-1].within = _within(line, whole)
    return found
