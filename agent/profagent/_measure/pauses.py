"""Says what held up a rank's long steps, by the stack samples that fell in them."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TypeVar

from .._probe import frames, sampler
from .._probe.schema import LOADING, SUSPENDED, WARM_UP
from .._probe.step_samples import END, PAUSES, START_UP
from .._probe.steplog import LEAST_PAUSE
from .._records import places
from .._records.archived import Pause, RankLog
from .._records.places import Place
from . import budget, profile
from .profile import Profile, Sample

T = TypeVar("T")
Function = tuple[str, str]  # Path and name.

EVALUATION, ROLLOUTS, ALTERNATING = "evaluation", "rollouts", "alternating"
SLOW_STEPS = "slow steps"  # They did what every step does, and took longer.
ORDINARY_SHARE = 0.02
LEAST_SHARE = 0.01  # Of all pauses. Less is the samples' noise.
LEAST_ALTERNATIONS, LEAST_ALTERNATING_SHARE = 3, 0.25
FEW_STEPS_BETWEEN = 32
_EVALUATING = re.compile(r":(evaluate|_?(valid|validation|test|eval)_(epoch|loop|step))$")  # In a library.
_OWN_CAUSES = (frames.COMPILE, frames.CHECKPOINT, frames.LOGGING)
_TRAINING = (frames.BACKWARD, frames.OPTIMIZER, frames.COMMUNICATION)


@dataclass
class NamedPauses:
    cause: str  # A constant from here or from `frames`, or empty for other code of the user's.
    count: int
    seconds: float
    where: Place | None = None
    is_own_function: bool = False  # Ordinary steps do not enter `where`.
    phase: str = ""  # The outermost function that ordinary steps do not enter, if there is one.
    function: Function | None = None  # By which other ranks' logs show the same pauses.
    samples: list[Sample] = field(default_factory=list)


def _seconds_by(keys: Iterable[tuple[Iterable[T], float]]) -> dict[T, float]:
    seconds: dict[T, float] = defaultdict(float)
    for own, amount in keys:
        for key in own:
            seconds[key] += amount
    return seconds


def _usual(ordinary: dict[T, float], paused: dict[T, float], whole: float) -> set[T]:
    """A few samples of a pause can land in an ordinary step, and a quick line has few samples at all."""
    return {key for key, own in ordinary.items() if own >= min(ORDINARY_SHARE * whole, paused.get(key, 0) / 4)}


def _common_stack(samples: list[Sample]) -> frames.Stack:
    """The frames that hold most of the time, innermost first. What a model calls, steps call too."""
    half, common = profile.total(samples) / 2, list[frames.Frame]()
    while not (common and frames.activity(common[:1]) == frames.MODEL):
        at = -1 - len(common)
        samples = [each for each in samples if len(each.stack) > len(common)]
        functions = _seconds_by(([each.stack[at][::2]], each.seconds) for each in samples)
        if not functions or functions[most := max(functions, key=functions.__getitem__)] <= half:
            break
        samples = [each for each in samples if each.stack[at][::2] == most]
        lines = _seconds_by(([each.stack[at]], each.seconds) for each in samples)
        common.insert(0, max(lines, key=lines.__getitem__))
    return common


def _rare_calls(ordinary: list[Sample], paused: list[Sample]) -> set[frames.Frame]:
    """Calls of the model that fill the pauses without its other calls. A brief evaluation is not always a pause."""

    def shares(samples: list[Sample]) -> dict[frames.Frame, float]:
        calls = [each for each in samples if each.activity == frames.MODEL]
        whole = profile.total(calls) or 1
        return _seconds_by((set(frames.outside_libraries_work(each.stack)), each.seconds / whole) for each in calls)

    usual = shares(ordinary)
    return {line for line, share in shares(paused).items() if usual and 1 - share < (0.99 - usual.get(line, 0)) / 4}


class _Pauses:
    def __init__(self, log: RankLog, samples: Profile, paused: list[Sample]) -> None:
        self.log, self.samples = log, samples
        both, whole = (samples.steps, paused), profile.total(samples.steps)
        ordinary, in_pauses = (_seconds_by((set(each.stack), each.seconds) for each in own) for own in both)
        self.usual_lines = _usual(ordinary, in_pauses, whole)
        # Python's collections, too, keep falling on one line: that which makes the most objects.
        are_collections = log.log.garbage.seconds > profile.total(paused) / 2
        if sum(each.count for each in log.log.pauses if not each.cause) >= LEAST_ALTERNATIONS and not are_collections:
            self.usual_lines -= _rare_calls(*both)
        entered, paused_in = (_seconds_by((each.functions, each.seconds) for each in own) for own in both)
        self.usual_functions = _usual(entered, paused_in, whole)
        self.savers = {(path, name.rpartition(".")[2]) for path, name in log.log.savers}
        self.counts = {(each.path, each.function): each.pauses for each in log.log.paused_in}

    def _new_functions(self, stack: frames.Stack) -> list[Function]:
        """Outermost first."""
        outer = frames.outside_libraries_work(stack)
        functions = ((outer[at][0], frames.function_at(outer, at)) for at in reversed(range(len(outer))))
        return [each for each in functions if each not in self.usual_functions]

    def _new_lines(self, stack: frames.Stack) -> set[frames.Frame]:
        return set(frames.outside_libraries_work(stack)) - self.usual_lines

    def key(self, sample: Sample) -> tuple[str, Function | None]:
        holder = (sample.place.path, sample.place.function) if sample.place else None
        if sample.activity in _OWN_CAUSES:
            return sample.activity, holder
        computes = sample.activity == frames.MODEL or sample.may_be_an_operator
        if sample.activity in _TRAINING or ((computes or sample.device_busy) and not self._new_lines(sample.stack)):
            return SLOW_STEPS, None
        outer = frames.outside_libraries_work(sample.stack)
        first_new = next((at for at in reversed(range(len(outer))) if outer[at] not in self.usual_lines), None)
        if first_new is None:
            return "", holder
        # The function that the first unusual line lies in or calls. Deeper ones only divide the same pause.
        new = self._new_functions(outer[max(0, first_new - 1) :])
        return "", new[0] if new else (outer[first_new][0], frames.function_at(outer, first_new))

    def named(self, cause: str, samples: list[Sample], seconds: float, most: int) -> NamedPauses:
        stack = _common_stack(samples)
        outer = stack[max(0, len(stack) - len(frames.outside_libraries_work(stack)) - 1) :]
        function = min((each[::2] for each in outer if each[::2] in self.counts), key=self.counts.get, default=None)  # type: ignore[arg-type]
        count = self.counts[function] if function else most
        if seconds < count * LEAST_PAUSE:  # Only a loader's visit makes so short a pause, and samples miss many.
            count = next((each.count for each in self.log.log.pauses if each.cause == LOADING), count)
        found = NamedPauses(cause, count, seconds, function=function)
        found.samples, found.phase = samples, next((name for _, name in self._new_functions(stack)), "")
        found.where, found.is_own_function = self._place(stack) if cause != SLOW_STEPS else (None, False)
        found.cause = cause or self._cause(found)
        return found

    def _place(self, stack: frames.Stack) -> tuple[Place | None, bool]:
        """The deepest function of the user's that holds most of the pause, and that ordinary steps do not enter."""
        own = frames.users_frames(stack)
        if not own:
            return None, False
        new = [
            at for at in range(len(stack)) if (stack[at][0], frames.function_at(stack, at)) not in self.usual_functions
        ]
        if named := [at for at in own if at in new]:
            return places.at(stack, named[0]), True
        # In a framework's loop, the user has one line for everything. The framework's function tells the pause apart.
        below = [stack[at] for at in new if at < own[0]]
        return places.at([*below, *stack[own[0] :]], len(below)), False

    def _cause(self, found: NamedPauses) -> str:
        samples, whole = found.samples, profile.total(found.samples)

        def share(*activities: str) -> float:
            return profile.total(each for each in samples if each.activity in activities) / whole

        if self._feeds_training(found, share(frames.MODEL), share(frames.ENVIRONMENT)):
            return ROLLOUTS if share(frames.MODEL, frames.ENVIRONMENT) else ALTERNATING
        # A host that runs ahead of its device is mostly seen at the line that reads the result. Metrics take time too.
        running = profile.total(each for each in samples if each.activity == frames.MODEL or each.device_busy) / whole
        calls_the_model = share(frames.MODEL) > 0 and (found.is_own_function or running >= 0.1)
        named = profile.total(each for each in samples if any(map(_EVALUATING.search, each.library_calls))) / whole
        if self.log.facts.trains and (calls_the_model or running >= 0.5 or named > 0.5):
            return EVALUATION
        # A function that saves may spend most of its time on something else, such as syncing or uploading the file.
        saving = (each for each in samples if self.savers.intersection(self._new_functions(each.stack)))
        if profile.total(saving) > whole / 2:
            return frames.CHECKPOINT
        waiting = (each for each in samples if each.activity == frames.WAITING or each.state == sampler.IDLE)
        return frames.WAITING if profile.total(waiting) > whole / 2 else ""

    def _feeds_training(self, found: NamedPauses, in_model: float, in_environment: float) -> bool:
        """Training cannot begin before such a phase has run, and has no use for it after its last step."""
        log = self.log
        if found.count < LEAST_ALTERNATIONS or not log.facts.trains:
            return False
        if found.seconds < LEAST_ALTERNATING_SHARE * (log.last_step_at - log.first_step_at):
            return False
        lines = {line for each in found.samples for line in self._new_lines(each.stack)}
        before, after = (
            profile.total(each for each in self.samples.during(phase) if not lines.isdisjoint(each.stack))
            for phase in (START_UP, END)
        )
        comes_first = before >= 0.4 * found.seconds / found.count > after
        if in_environment or not comes_first:
            return bool(in_environment)
        # Samples seldom fall in a quick environment's own code, since it never lets go of the GIL.
        return bool(log.facts.environments) or in_model < 0.7 or log.steps / found.count <= FEW_STEPS_BETWEEN


def _without_samples(pause: Pause) -> NamedPauses:
    return NamedPauses(pause.cause, pause.count, pause.seconds, places.of(pause.stack))


def _named_by_the_probe(pause: Pause, samples: Profile) -> NamedPauses:
    if pause.cause != LOADING:
        return _without_samples(pause)
    waits = [each for each in samples.during(PAUSES) if each.activity == frames.LOADER]
    return NamedPauses(LOADING, pause.count, pause.seconds, samples=waits)


def of(log: RankLog, samples: Profile) -> list[NamedPauses]:
    """Longest first. Their seconds add up to the log's. A wait for the steps' own loader is no pause, however long."""
    own = [each for each in log.log.pauses if each.cause not in (WARM_UP, SUSPENDED, LOADING)]
    found = [_named_by_the_probe(each, samples) for each in log.log.pauses if each not in own]
    count, seconds = sum(each.count for each in own), sum(each.seconds for each in own)
    paused = [
        each for each in samples.during(PAUSES) if each.activity != frames.LOADER and each.stack and each.seconds > 0
    ]
    if not own or not paused:
        return sorted(found + [_without_samples(each) for each in own], key=lambda each: -each.seconds)
    pauses, groups = _Pauses(log, samples, paused), defaultdict(list)
    for sample in paused:
        groups[pauses.key(sample)].append(sample)
    # A long step also holds the work of an ordinary one.
    usual = _seconds_by(([pauses.key(each)], each.seconds) for each in samples.steps)
    scale = count * (budget.of(log).step_time or 0) / (profile.total(samples.steps) or 1)
    excess = {key: profile.total(group) - usual[key] * scale for key, group in groups.items()}
    notable = {key: own for key, own in excess.items() if own > LEAST_SHARE * seconds}
    excess = notable or {key: profile.total(group) for key, group in groups.items()}
    merged: dict[object, NamedPauses] = {}
    for key in sorted(excess, key=lambda key: -excess[key]):
        new = pauses.named(key[0], groups[key], seconds * excess[key] / sum(excess.values()), count)
        place = new.where and (new.where.path, new.where.function)
        if (first := merged.setdefault((new.cause, place), new)) is not new:
            first.seconds, first.samples = first.seconds + new.seconds, first.samples + new.samples
    return sorted([*found, *merged.values()], key=lambda each: -each.seconds)
