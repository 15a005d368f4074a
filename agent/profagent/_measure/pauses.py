"""Names the pauses of a step log by the user's functions, and tells interruptions from phases that alternate."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVar

from .._archive.records import Pause, RankLog
from .._probe import frames
from .._probe.step_samples import END, EVALUATION, PAUSES, START_UP
from . import places, profile
from .places import Place
from .profile import Profile, Sample

T = TypeVar("T")

ROLLOUTS, ALTERNATING = "rollouts", "alternating"
ORDINARY_SHARE = 0.02  # A function with less of the ordinary steps' samples counts as one that they do not enter.
LEAST_ALTERNATIONS, LEAST_ALTERNATING_SHARE = 3, 0.25
FEW_STEPS_BETWEEN = 32


@dataclass
class NamedPauses:
    cause: str
    where: Place | None
    old_where: str  # All that a log of format 1 may have.
    is_own_function: bool  # Ordinary steps do not enter `where`.
    phase: str  # The outermost function that ordinary steps do not enter, if there is one.
    activity: str
    count: int = 0
    seconds: float = 0.0
    samples: list[Sample] = field(default_factory=list)


def _inside(samples: list[Sample], function: str) -> list[Sample]:
    return [each for each in samples if any(name == function for _, name in each.functions)]


def _phase(stack: frames.Stack, ordinary: set[tuple[str, str]]) -> str:
    outside = (at for at in reversed(range(len(stack))) if not frames.activity(stack[at:]))
    functions = ((stack[at][0], frames.function_at(stack, at)) for at in outside)
    return next((name for path, name in functions if (path, name) not in ordinary), "")


def _name(pause: Pause, ordinary: set[tuple[str, str]]) -> tuple[Place | None, bool]:
    """The deepest function of the user's that holds most of the pause, and that ordinary steps do not enter."""
    stack, own = pause.stack, frames.users_frames(pause.stack)
    if not own:
        return None, False
    new = [at for at, frame in enumerate(stack) if (frame[0], frames.function_at(stack, at)) not in ordinary]
    if named := [at for at in own if at in new]:
        return places.at(stack, named[0]), True
    # In a framework's loop, the user has one line for everything. The framework's own function tells the pause apart.
    below = [stack[at] for at in new if at < own[0]]
    return places.at([*below, *stack[own[0] :]], len(below)), False


def _common(keys_of: Callable[[Sample], set[T]], samples: list[Sample]) -> set[T]:
    seconds: dict[T, float] = defaultdict(float)
    for sample in samples:
        for key in keys_of(sample):
            seconds[key] += sample.seconds
    least = ORDINARY_SHARE * profile.total(samples)
    return {key for key, own in seconds.items() if own >= least}


def _is_unlike_a_step(stack: frames.Stack, usual: set[frames.Frame]) -> bool:
    return any(stack[at] not in usual for at in range(len(stack)) if not frames.activity(stack[at:]))


def of(log: RankLog, samples: Profile) -> list[NamedPauses]:
    """Longest first."""
    ordinary = _common(lambda sample: sample.functions, samples.steps)
    usual_lines = _common(lambda sample: set(sample.stack), samples.steps)
    groups: dict[object, NamedPauses] = {}
    for pause in sorted(log.log.pauses, key=lambda each: -each.seconds):
        place, own = _name(pause, ordinary)
        cause, distinct = pause.cause, _is_unlike_a_step(pause.stack, usual_lines)
        if cause == EVALUATION and pause.stack and not distinct:
            cause = ""  # An ordinary forward pass was held up.
        # A few samples can miss that one run of a function called the model.
        kind = "" if own and cause in (EVALUATION, frames.WAITING) else cause
        key = kind, (place.path, place.function, place.inside * (not own)) if place else pause.where
        group = groups.setdefault(
            key,
            NamedPauses(
                cause, place, pause.where, own and distinct, _phase(pause.stack, ordinary), frames.activity(pause.stack)
            ),
        )
        group.count, group.seconds = group.count + pause.count, group.seconds + pause.seconds
    found = sorted(groups.values(), key=lambda each: -each.seconds)
    for group in found:
        group.samples = _inside(samples.during(PAUSES), group.phase)
        if group.cause in (EVALUATION, "") and _feeds_training(group, log, samples, group is found[0]):
            runs_model = any(each.activity in (frames.MODEL, frames.ENVIRONMENT) for each in group.samples)
            group.cause = ROLLOUTS if runs_model else ALTERNATING
    return found


def _feeds_training(group: NamedPauses, log: RankLog, samples: Profile, is_longest: bool) -> bool:
    """Training cannot begin before such a phase has run, and has no use for it after its last step."""
    seconds = profile.total(group.samples)
    if group.count < LEAST_ALTERNATIONS or not seconds:
        return False
    if is_longest and any(each.activity == frames.ENVIRONMENT for each in group.samples):
        return True
    before, after = (profile.total(_inside(samples.during(phase), group.phase)) for phase in (START_UP, END))
    in_model = profile.total(each for each in group.samples if each.activity in (frames.MODEL, frames.LOADER)) / seconds
    return (
        before >= 0.4 * group.seconds / group.count > after
        and group.seconds >= LEAST_ALTERNATING_SHARE * (log.last_step_at - log.first_step_at)
        and (in_model < 0.7 or log.steps / group.count <= FEW_STEPS_BETWEEN)
    )
