"""Divides time among the functions that stack samples saw."""

from collections import defaultdict
from collections.abc import Iterable

from .._measure import profile
from .._measure.profile import Sample
from .._probe import frames, sampler
from .._records import places
from .parts import Part, Use

MODEL_ACTIVITIES = (frames.MODEL, frames.BACKWARD, frames.OPTIMIZER)
LOOP_SHARE = 0.9  # A function that is in so many of the samples holds the others, and names none of them.
LEAST_SHARE = 0.03  # Smaller parts are taken together.
SPREAD = "many small functions"

_NAMES = {
    frames.IMPORT: "imports",
    frames.COMPILE: "compiling",
    frames.CHECKPOINT: "checkpoints",
    frames.LOGGING: "logging and plots",
    frames.LOADER: "loading data",
    frames.PREPARING: "decoding and transforms",
    frames.COMMUNICATION: "waiting for other ranks",
    frames.MODEL: "running the model",
    frames.BACKWARD: "running the model",
    frames.OPTIMIZER: "running the model",
}


class Loop:
    """The functions that drive these samples' work."""

    def __init__(self, samples: list[Sample]) -> None:
        seconds: dict[tuple[str, str], float] = defaultdict(float)
        self.model_lines: dict[tuple[str, str], int] = {}
        self.backward_lines: dict[tuple[str, str], int] = {}
        self.functions: set[tuple[str, str]] = set()
        for sample in samples:
            for function in sample.functions:
                seconds[function] += sample.seconds
            if sample.activity in MODEL_ACTIVITIES:
                outer = frames.outside_libraries_work(sample.stack)
                lines = {(path, frames.function_at(outer, at)): line for at, (path, line, _) in enumerate(outer)}
                self.functions.update(lines)
                if sample.activity != frames.OPTIMIZER:
                    (self.model_lines if sample.activity == frames.MODEL else self.backward_lines).update(lines)
        if not self.functions:
            self.functions = {each for each in seconds if seconds[each] >= LOOP_SHARE * profile.total(samples)}

    def _outside(self, stack: frames.Stack) -> int:
        """How many of the innermost frames lie outside the loop."""
        own = (at for at in range(len(stack)) if (stack[at][0], frames.function_at(stack, at)) in self.functions)
        return next(own, len(stack))

    def callee(self, sample: Sample) -> str:
        """What the loop called: a function of the user's, or else a library's that a user would recognise."""
        stack = sample.stack
        outside = self._outside(stack)
        own = [at for at in frames.users_frames(stack) if at < outside]
        return frames.function_at(stack, own[-1]) if own else places.called(frames.below_closure(stack[:outside]))

    def may_be_the_loss(self, sample: Sample) -> bool:
        """It comes between the model's call and backward(), or no function of its own stands for it."""
        stack, at = sample.stack, self._outside(sample.stack)
        if at == len(stack) or not self.model_lines or not any(each < at for each in frames.users_frames(stack)):
            return True
        function, line = (stack[at][0], frames.function_at(stack, at)), stack[at][1]
        return self.model_lines.get(function, line + 1) <= line <= self.backward_lines.get(function, line)


def _activity(samples: list[Sample]) -> str:
    seconds: dict[str, float] = defaultdict(float)
    for each in samples:
        seconds[each.activity or (frames.WAITING if each.state == sampler.IDLE else "")] += each.seconds
    return max(seconds, key=seconds.__getitem__)


def by_function(use: Use, samples: Iterable[Sample], loop: Loop, whole: float) -> list[Part]:
    """Largest first, in sampled seconds. `whole` is what a part must be a notable share of to stand alone."""
    groups: dict[str, list[Sample]] = defaultdict(list)
    for sample in samples:
        line = f"{sample.place.file}:{sample.place.line}" if sample.place else "library code"
        groups[_NAMES.get(sample.activity) or loop.callee(sample) or line].append(sample)
    small = [name for name, own in groups.items() if profile.total(own) < LEAST_SHARE * whole]
    if len(small) > 1:
        groups[SPREAD] = [each for name in small for each in groups.pop(name)]
    parts = [Part(use, profile.total(own), name, samples=own, detail=_activity(own)) for name, own in groups.items()]
    return sorted(parts, key=lambda each: -each.seconds)
