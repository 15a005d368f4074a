"""The model computes a result again that it already had."""

from collections.abc import Iterator

from ..._breakdown.parts import Use, total
from ..._breakdown.tree import Breakdown
from ..._measure import profile
from ..._probe import frames
from ..._records import places
from ..._records.finding import PASTE
from ..._records.places import module_of
from .. import options
from ..advice import LARGE_SHARE, Advice
from ..words import of_step

NEARLY_ALL, NAMED = 0.9, 2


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


def _layers(job: Breakdown) -> Iterator[Advice]:
    """A job that repeats all of its work is a benchmark, or is warming up."""
    log, steps = job.evidence.logs[0].log, job.evidence.profile.steps
    layers, whole = log.repeated_layers, log.followed_seconds
    if not layers or sum(each.seconds for each in layers if each.in_every_step) >= NEARLY_ALL * whole:
        return
    forward, backward = ([each for each in steps if each.activity == name] for name in (frames.MODEL, frames.BACKWARD))
    parts, in_passes = job.holding(forward + backward)
    if not in_passes:
        return
    sampled = sum(each.seconds / whole * profile.total(forward + backward * each.learns) for each in layers)
    seconds, first = in_passes * sampled / profile.total(forward + backward), max(layers, key=lambda e: e.seconds)
    names = [each.name for each in layers if each.seconds >= first.seconds / 10]
    named = " and ".join(names) if len(names) <= NAMED else f"{first.name} and other layers"
    when = "in every step" if first.in_every_step else f"{first.calls + 1} times in a step"
    fix = f"Call {named} once, before {'the first step' if first.in_every_step else 'the loop that repeats it'}, "
    if first.in_every_step and job.evidence.facts.trains is False:  # A step is one call, and many may share an input.
        when, fix = "in call after call", f"Call {named} only when its input changes, "
    yield Advice(
        rule="repeated_work",
        cause="recomputation",
        parts=parts,
        saves=seconds / total(parts),
        least=LARGE_SHARE,
        comes_first=True,
        title=f"{named} compute{'s' * (len(names) == 1)} the same {when}",
        message=f"The same values go in, and the same come out. Such calls take "
        f"{of_step(job, seconds / job.steps.seconds)}.",
        fix=f"{fix}and use the result again.",
        where=places.of(first.called_at),
        has_a_line=False,
    )


def _functions(job: Breakdown) -> Iterator[Advice]:
    evidence, steps = job.evidence, job.evidence.profile.steps
    calls = {call[0][::2]: call for call in evidence.logs[0].log.repeated if len(call) == 2}
    for key, (function, caller) in calls.items():
        inside = [each for each in steps if any(frame[::2] == key for frame in each.stack)]
        parts, seconds = job.holding(inside)
        if seconds:
            found = options.on(evidence, "cache", [function, caller])
            where = places.at([caller], 0) if frames.is_users(caller[0]) else profile.hottest(inside)
            yield Advice(
                rule="repeated_work",
                cause="recomputation",
                parts=parts,
                saves=seconds / total(parts),
                comes_first=True,
                title=f"{function[2]} computes the same in every step",
                message=f"It is given the very same tensors each time, records no gradient, and takes "
                f"{of_step(job, seconds / job.steps.seconds)}.",
                fix=options.setting(found, True) if found else _caching(function, caller),
                where=where,
                setting=str(where),
                has_a_line=False,
            )


def _backward_passes(job: Breakdown) -> Iterator[Advice]:
    """Only `backward` adds to the gradients. Passes with torch.autograd.grad each have a result of their own."""
    evidence = job.evidence
    work = evidence.work_of(evidence.usable[0]) if evidence.usable else None
    if work and work.repeated_flops and (where := evidence.mention("retain_graph")):
        yield Advice(
            rule="repeated_work",
            cause="recomputation",
            parts=job.without_optimizer(Use.WORK, Use.SYSTEM),
            saves=work.repeated_flops / work.flops,
            least=LARGE_SHARE,
            title="Several backward passes go through the same layers",
            message=f"The later ones are {work.repeated_flops / work.flops:.0%} of a step's arithmetic.",
            fix="If the gradients only add up, add the losses and call backward() once. If each loss trains a model of "
            "its own, detach() what it takes from the other.",
            where=where,
            has_a_line=False,
        )


def advise(job: Breakdown) -> Iterator[Advice]:
    if job.evidence.logs:
        yield from _functions(job)
        yield from _layers(job)
        yield from _backward_passes(job)
