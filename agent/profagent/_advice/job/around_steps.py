"""Time before the first steady step, and after the last."""

from collections.abc import Iterator

from ..._breakdown.parts import Part, Use
from ..._breakdown.tree import Breakdown
from ..._measure import profile
from ..._probe import frames
from ..._text import duration
from .. import habits
from ..advice import SMALL_SHARE, Advice
from ..words import hottest_in_library

# Every job needs some of each, so in a short trial they are most of the time, and no fault.
USUAL_START_SECONDS, USUAL_END_SECONDS = 30, 5

_ELSEWHERE = " Or do it in a job of its own, which needs no GPU."
_CHEAPER = "Make that code cheaper, as with whole arrays in place of a loop, or look for an option that skips it."
_AT_START = {
    frames.IMPORT: "Imports are slow on a shared file system: use a container, or an environment on local storage.",
    frames.COMPILE: "Keep what it compiled between jobs: set TORCHINDUCTOR_CACHE_DIR to a folder that stays.",
    frames.COMMUNICATION: "The ranks wait for the last of them to start. Look at what that one does first.",
    frames.WAITING: "That line waits, as for a lock or a download. Have that ready before the job starts.",
    frames.MODEL: "The model runs before training does. If that is a first evaluation, make it smaller.",
}
_PREPARE_ONCE = "Prepare the data once, in a job without GPUs, and load the result."
_AT_END = {
    frames.MODEL: "If that is a last evaluation, make it smaller, or use a larger batch and any other ranks for it.",
    frames.LOADER: "If that is a last evaluation, make it smaller, or fit its loader's workers to the cores.",
    frames.CHECKPOINT: "Save less, or write to a local disk and copy from there.",
    frames.COMMUNICATION: "The ranks wait for one of them. Let the others end, or move its work to a job of its own.",
}


def _largest(phase: Part) -> list[Part]:
    return [each for each in phase.parts if each.use == Use.CODE and each.seconds >= 0.1 * phase.seconds][:2]


def _activity(job: Breakdown, phase: Part) -> str:
    """Of its largest part. A module that no step runs is not the model, and may be a fit or a metric."""
    part = next(iter(_largest(phase)), Part(Use.CODE, 0.0))
    known = {function for each in job.evidence.profile.steps for function in each.functions}
    modules = [(each, {own for own in each.functions if own[1] == "forward"}) for each in part.samples]
    in_others = profile.total(each for each, own in modules if own and own.isdisjoint(known))
    return "" if part.detail == frames.MODEL and known and in_others > profile.total(part.samples) / 2 else part.detail


def _for_a_habit(job: Breakdown, phase: Part) -> str:
    """The fix of a slow habit in a loop, where that takes most of the phase's largest part."""
    samples = [sample for each in _largest(phase)[:1] for sample in each.samples]
    found = habits.behind(job.evidence, job.evidence.profile.in_other_loops(samples), recur=True)
    if not found or profile.total(found[1]) <= profile.total(samples) / 2:
        return ""
    place = profile.place_of(habits.lines_of(job.evidence, *found)[0])
    return f"At {place}, a loop spends its time {found[0].doing}. {found[0].fix}"


def _named(part: Part) -> str:
    return f"{part.name}()" if part.where and not part.detail and part.name.isidentifier() else part.name


def _what_took_it(phase: Part) -> str:
    if not (known := _largest(phase)):
        return ""
    first, *others = (f"{duration(each.seconds)} went to {_named(each)}." for each in known)
    line = hottest_in_library(known[0].samples) if known[0].detail != frames.IMPORT else ""
    return " ".join(["", first + line, *others])


def _advice(job: Breakdown, phase: Part, rule: str, title: str, when: str, fix: str) -> Advice:
    return Advice(
        rule=rule,
        cause=rule.replace("_", "-"),
        parts=phase.leaves(),
        title=title,
        message=f"{duration(phase.seconds)} of {duration(job.whole)} passed {when}.{_what_took_it(phase)}",
        fix=fix,
        where=phase.where,
    )


def _preparation(job: Breakdown, start: Part) -> Iterator[Advice]:
    """One call before the steps that outlasts them all, in a job that ran to its end."""
    ending = job.evidence.ending
    for part in _largest(start)[:1] if ending and ending.how == "finished" else ():
        if not part.detail and part.seconds >= max(USUAL_END_SECONDS, job.training):
            yield Advice(
                rule="start_up",
                cause="start-up",
                parts=[part],
                title="Preparing takes longer than all of the steps",
                message=f"{duration(part.seconds)} went to {_named(part)}.{hottest_in_library(part.samples)}",
                fix=f"{_for_a_habit(job, start) or _CHEAPER} Or run it once, and load its result. If this was a short "
                "trial, ignore it.",
            )


def advise(job: Breakdown) -> Iterator[Advice]:
    evidence = job.evidence
    if not evidence.logs or evidence.still_running:  # Early in any job, start-up is most of the time so far.
        return
    before, start, tail, after = map(job.top, (Use.BEFORE_PYTHON, Use.START_UP, Use.TAIL, Use.AFTER_PYTHON))
    least = SMALL_SHARE * job.whole
    if before.seconds >= max(least, USUAL_START_SECONDS):
        fix = "Install packages, unpack and prepare data once, in a job without GPUs, and not in each job's script."
        yield _advice(job, before, "before_python", "The job takes long to reach its Python", "before it started", fix)
    if start.seconds >= max(least, USUAL_START_SECONDS):
        fix = _for_a_habit(job, start) or _AT_START.get(_activity(job, start), _PREPARE_ONCE)
        fix += " If this was a short trial, ignore it."
        yield _advice(job, start, "start_up", "The job takes long to start", "before steady steps began", fix)
    else:
        yield from _preparation(job, start)
    # A server waits after its last call.
    is_work = evidence.facts.trains is not False or any(each.detail != frames.WAITING for each in _largest(tail))
    if tail.seconds >= max(least, USUAL_END_SECONDS) and is_work and not evidence.has_hung:
        title = f"The job goes on for {duration(tail.seconds)} after its last step"
        fix = _AT_END.get(_activity(job, tail), _CHEAPER + _ELSEWHERE * bool(evidence.gpus))
        yield _advice(job, tail, "after_last_step", title, "after it", _for_a_habit(job, tail) or fix)
    if after.seconds >= max(least, USUAL_START_SECONDS):
        title, fix = "The job goes on after its Python has ended", "Do that in a job of its own, which needs no GPU."
        yield _advice(job, after, "after_python", title, "in the rest of its script", fix)
