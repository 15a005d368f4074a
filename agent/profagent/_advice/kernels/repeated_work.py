"""The model computes the same result in each step."""

from collections.abc import Iterator

from ..._breakdown.parts import total
from ..._breakdown.tree import Breakdown
from ..._measure import profile
from ..._probe import frames
from ..._records import places
from ..._records.finding import PASTE
from ..advice import Advice
from ..words import module_of, of_step


def _caching(function: frames.Frame, caller: frames.Frame) -> str:
    """Tensors hash by identity, so the standard library's cache serves. It must replace the name that is called."""
    name, module = function[2], module_of(caller[0])
    if not module_of(function[0]):
        return f"Call {name} once, before the loop, or decorate it with @functools.lru_cache."
    if module != module_of(function[0]):
        return f"Call {name} once, before the loop, or turn on the layer's option to cache it."
    return (
        f"Turn on the layer's option to cache it. If it has none, {PASTE}"
        f"import functools, {module} as _m; _m.{name} = functools.lru_cache(_m.{name})"
    )


def advise(job: Breakdown) -> Iterator[Advice]:
    evidence, steps = job.evidence, job.evidence.profile.steps
    calls = {call[0][::2]: call for log in evidence.logs[:1] for call in log.log.repeated if len(call) == 2}
    for key, (function, caller) in calls.items():
        inside = [each for each in steps if any(frame[::2] == key for frame in each.stack)]
        parts, seconds = job.holding(inside)
        if seconds:
            yield Advice(
                rule="repeated_work",
                cause="recomputation",
                parts=parts,
                saves=seconds / total(parts),
                comes_first=True,
                title=f"{function[2]} computes the same in every step",
                message=f"It is given the very same tensors each time, records no gradient, and takes "
                f"{of_step(job, seconds / job.steps.seconds)}.",
                fix=_caching(function, caller),
                where=places.at([caller], 0) if frames.is_users(caller[0]) else profile.hottest(inside),
                has_a_line=False,
            )
