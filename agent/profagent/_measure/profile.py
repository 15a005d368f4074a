"""Stack samples: which of the user's lines the time goes to. Times are in seconds."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import takewhile

import msgspec

from .._probe import frames, sampler
from .._probe.step_samples import DEVICE_BUSY, DEVICE_IDLE, STEPS, THREAD_STATE
from .._records import places
from .._records.archived import SourceLoop, StackSamples
from .._records.places import Place
from .._spool.samples import WORKERS

HELPERS = (WORKERS, sampler.OTHER_THREADS)
POLLED_SHARE = 0.8
FRAMEWORKS = ("torch", "lightning", "pytorch_lightning")  # They call the code that a user would know.
_FETCHING = "torch/utils/data/_utils/fetch.py"
_HAS_WORK = {DEVICE_BUSY: True, DEVICE_IDLE: False}


@dataclass
class Sample:
    """The sum of all samples of one stack."""

    phase: str
    first_step: int
    state: int
    seconds: float
    stack: frames.Stack
    activity: str
    place: Place | None
    device_busy: bool | None = None  # Whether the device had work, where it could be asked.
    is_remapping: bool = False

    @property
    def library(self) -> str:
        """The library's file in which the innermost frame lies. Empty for the user's own code."""
        return (frames.in_library(self.stack[0][0]) or "") if self.stack else ""

    @property
    def library_calls(self) -> list[str]:
        """The frames below the user's own line, each as "path/in/library.py:function"."""
        below = takewhile(lambda frame: not frames.is_users(frame[0]), self.stack)
        return [f"{frames.in_library(path)}:{function.rpartition('.')[2]}" for path, _, function in below]

    @property
    def may_be_an_operator(self) -> bool:
        """Native code outside the model, called by torch or by a line of the user's."""
        is_torch = not self.library or self.library.startswith("torch/")
        return not self.activity and self.state == sampler.NATIVE and is_torch

    @property
    def functions(self) -> set[tuple[str, str]]:
        return {(frame[0], frames.function_at(self.stack, at)) for at, frame in enumerate(self.stack)}

    @property
    def waits_for_helpers(self) -> bool:
        """On a queue, a lock or a child, also inside a loader. A launcher has no frame of the user's at all."""
        return frames.activity(self.stack[:1]) == frames.WAITING or (self.place is None and self.state == sampler.IDLE)


def total(samples: Iterable[Sample]) -> float:
    return sum(each.seconds for each in samples)


def _scaled(samples: list[Sample], seconds: float) -> list[Sample]:
    scale = seconds / total(samples)
    return [replace(each, seconds=each.seconds * scale) for each in samples]


def grouped(samples: Iterable[Sample], key: Callable[[Place], Hashable]) -> list[list[Sample]]:
    """Those with a place, heaviest group first."""
    groups: dict[Hashable, list[Sample]] = defaultdict(list)
    for sample in samples:
        if sample.place:
            groups[key(sample.place)].append(sample)
    return sorted(groups.values(), key=total, reverse=True)


def by_function(samples: Iterable[Sample]) -> list[list[Sample]]:
    return grouped(samples, lambda place: (place.path, place.function))


def by_line(samples: Iterable[Sample]) -> list[list[Sample]]:
    return grouped(samples, lambda place: (place.path, place.line))


def place_of(line: list[Sample]) -> Place:
    """Of samples of one line. It names a library's function only if most of the time is in that one."""
    usual = grouped(line, lambda place: place.inside)[0]
    assert usual[0].place
    return msgspec.structs.replace(usual[0].place, inside=usual[0].place.inside * (total(usual) > total(line) / 2))


def hottest(samples: Iterable[Sample]) -> Place | None:
    """The hottest line of the hottest function."""
    functions = by_function(samples)
    return place_of(by_line(functions[0])[0]) if functions else None


def _working_library(samples: list[Sample]) -> str:
    """The one that the hottest line calls, or the one to which a framework hands most of that time."""
    called = where.inside.partition(".")[0] if (where := hottest(samples)) else ""
    seconds: dict[str, float] = defaultdict(float)
    for each in samples if called in FRAMEWORKS else ():
        below = each.stack[: next(iter(frames.users_frames(each.stack)), 0)]
        packages = (places.package_of(path) for path, _, _ in reversed(below) if frames.is_installed(path))
        seconds[next((name for name in packages if name not in FRAMEWORKS), called)] += each.seconds
    return next((name for name, own in seconds.items() if own > total(samples) / 2), called)


def inside_library(samples: list[Sample]) -> list[Sample]:
    """Each at its innermost line in the library that does their work. A decorator's wrapper stands for its caller."""
    package, inside = _working_library(samples), []
    for each in samples if package else ():
        own = [at for at, frame in enumerate(each.stack) if places.package_of(frame[0]) == package]
        named = [at for at in own if not places.is_a_wrapper(frames.function_at(each.stack, at))]
        inside += [replace(each, place=places.at(each.stack, at)) for at in (named or own)[:1]]
    return inside


class Profile:
    """The mean of some ranks."""

    def __init__(self, records: list[StackSamples]) -> None:
        self.samples, self.mentions = [], records[0].mentions if records else []
        self.options = records[0].options if records else []
        self.loops = list(dict.fromkeys(each for record in records for each in record.loops))
        self.same_inputs = list(dict.fromkeys(each for record in records for each in record.same_inputs))
        for record in records:
            for each in record.stacks:
                state = each.state & THREAD_STATE
                if state != sampler.SUSPENDED and all(0 <= at < len(record.frames) for at in each.frames):
                    stack = [record.frames[at] for at in each.frames]
                    flags = (
                        _HAS_WORK.get(each.state & (DEVICE_BUSY | DEVICE_IDLE)),
                        bool(each.state & sampler.REMAPPING),
                    )
                    known = stack, frames.activity(stack), places.of(stack), *flags
                    self.samples.append(Sample(each.phase, each.first_step, state, each.seconds / len(records), *known))

    def during(self, *phases: str) -> list[Sample]:
        return [each for each in self.samples if each.phase in phases]

    @cached_property
    def making_batches(self) -> list[Sample]:
        """With only the frames inside the outermost fetch."""
        found = []
        for each in self.samples:
            if fetches := [at for at, frame in enumerate(each.stack) if frames.in_library(frame[0]) == _FETCHING]:
                found.append(replace(each, stack=each.stack[: fetches[-1]]))
        return found

    @cached_property
    def steps(self) -> list[Sample]:
        return self.during(STEPS)

    @cached_property
    def steady(self) -> list[Sample]:
        """The steps; or in a program without steps, all but its imports."""
        return self.steps or [each for each in self.during(sampler.MAIN) if each.activity != frames.IMPORT]

    def in_other_loops(self, samples: list[Sample]) -> list[Sample]:
        """Those in a loop of the user's in which no step runs. One that waits, as a sweep does, has no work to save."""
        stepping = {frame for each in self.steps for frame in each.stack}
        loops = [each for each in self.loops if not any(map(each.reaches, stepping))]
        is_inside = cache(lambda frame: any(each.reaches(frame) for each in loops))
        return [each for each in samples if each.activity != frames.WAITING and any(map(is_inside, each.stack))]

    def innermost_loop(self, paths: set[str], line: int) -> SourceLoop | None:
        around = (each for each in self.loops if each.path in paths and each.first <= line <= each.last)
        return min(around, key=lambda each: each.last - each.first, default=None)

    def in_inner_loops(self, samples: list[Sample]) -> list[Sample]:
        """Those in a loop of the user's that lies inside the one over steps."""
        around: dict[tuple[str, str], int] = defaultdict(int)
        depth = cache(lambda frame: sum(each.takes_items and each.reaches(frame) for each in self.loops))
        for each in self.steps:
            for frame in each.stack if each.activity in (frames.BACKWARD, frames.OPTIMIZER) else ():
                around[frame[::2]] = max(around[frame[::2]], depth(frame))
        return [each for each in samples if any(depth(own) > around[own[::2]] for own in each.stack)]

    @cached_property
    def _calling_a_model(self) -> set[frames.Frame]:
        inside = (each.stack for each in self.samples if each.activity in (frames.MODEL, frames.BACKWARD))
        return {frame for stack in inside for frame in frames.outside_libraries_work(stack)}

    def repeating_line(self, sample: Sample) -> Place | None:
        """The innermost that does the same each time, by the source. One that calls a model may be the whole job."""
        for at in frames.users_frames(sample.stack) if self.same_inputs else ():
            frame = sample.stack[at]
            below = [name for _, _, name in sample.stack[:at] if not places.is_a_wrapper(name.rpartition(".")[2])]
            called = "".join(below[-1:]).removesuffix(".__init__").rpartition(".")[2]
            if any(each.reaches(frame) and (not each.calls or called in each.calls) for each in self.same_inputs):
                return None if frame in self._calling_a_model else places.at(sample.stack, at)
        return None

    def _working(self, phase: str) -> list[Sample]:
        return [each for each in self.during(phase) if each.place and not each.waits_for_helpers]

    def behind_waits(self, samples: list[Sample]) -> list[Sample]:
        """The same time, with a wait for loader workers, threads or child processes given to what those do."""
        found = [each for each in samples if not each.waits_for_helpers]
        for for_loader in (True, False):
            waits = [
                each for each in samples if each.waits_for_helpers and (each.activity == frames.LOADER) == for_loader
            ]
            work = (
                self._working(WORKERS) if for_loader else self._working(sampler.OTHER_THREADS) or self._working(WORKERS)
            )
            # A thread that hardly ever works is not what the wait is for.
            if waits and total(work) >= total(waits) / 4:
                found += _scaled(work, total(waits))
            else:
                found += waits
        return found

    @cached_property
    def whole(self) -> list[Sample]:
        own = [each for each in self.samples if each.phase not in HELPERS]
        return self.behind_waits(own) if self.steps else self._behind_polling(own)

    def _behind_polling(self, own: list[Sample]) -> list[Sample]:
        """A process that mostly sleeps, for as long as its children compute, is polling them."""
        awake = [each for each in own if each.state != sampler.IDLE or each.waits_for_helpers]
        asleep = total(own) - total(awake)
        work = [each for each in self._working(sampler.OTHER_THREADS) if each.state != sampler.IDLE]
        if asleep <= total(awake) or total(work) < POLLED_SHARE * asleep:
            return self.behind_waits(own)
        return self.behind_waits(awake) + _scaled(work, asleep)
