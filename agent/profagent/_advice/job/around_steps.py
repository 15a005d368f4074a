"""Time before the first steady step, and after the last."""

from collections.abc import Iterator

from ..._breakdown.parts import Part, Use
from ..._breakdown.tree import Breakdown
from ..._probe import frames
from ..._text import duration
from ..advice import SMALL_SHARE, Advice

# Every job needs some of each, so in a short trial they are most of the time, and no fault.
USUAL_START_SECONDS, USUAL_END_SECONDS = 30, 5

_ELSEWHERE = "Do that in a job of its own, which needs no GPU."
_AT_START = {
    frames.IMPORT: "Imports are slow on a shared file system: use a container, or an environment on local storage.",
    frames.COMPILE: "Keep what it compiled between jobs: set TORCHINDUCTOR_CACHE_DIR to a folder that stays.",
    frames.COMMUNICATION: "The ranks wait for the last of them to start. Look at what that one does first.",
    frames.MODEL: "The model runs before training does. If that is a first evaluation, make it smaller.",
}
_PREPARE_ONCE = "Prepare the data once, in a job without GPUs, and load the result."
_AT_END = {
    frames.MODEL: "If that is a last evaluation, make it smaller, or use a larger batch and any other ranks for it.",
    frames.CHECKPOINT: "Save less, or write to a local disk and copy from there.",
    frames.COMMUNICATION: "The ranks wait for one of them. Let the others end, or move its work to a job of its own.",
}


def _largest(phase: Part) -> tuple[str, str]:
    """The activity of its largest part, and a sentence on the largest two."""
    known = [each for each in phase.parts if each.use == Use.CODE and each.seconds >= 0.1 * phase.seconds][:2]
    named = " and ".join(f"{each.name} ({duration(each.seconds)})" for each in known)
    return (known[0].detail, f" Most went to {named}.") if known else ("", "")


def _advice(job: Breakdown, phase: Part, rule: str, title: str, when: str, fix: str) -> Advice:
    return Advice(
        rule=rule,
        cause=rule.replace("_", "-"),
        parts=phase.leaves(),
        title=title,
        message=f"{duration(phase.seconds)} of {duration(job.whole)} passed {when}.{_largest(phase)[1]}",
        fix=fix,
        where=phase.where,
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
        fix = f"{_AT_START.get(_largest(start)[0], _PREPARE_ONCE)} If this was a short trial, ignore it."
        yield _advice(job, start, "start_up", "The job takes long to start", "before steady steps began", fix)
    if tail.seconds >= max(least, USUAL_END_SECONDS) and evidence.facts.trains is not False and not evidence.has_hung:
        title = f"The job goes on for {duration(tail.seconds)} after its last step"
        yield _advice(job, tail, "after_last_step", title, "after it", _AT_END.get(_largest(tail)[0], _ELSEWHERE))
    if after.seconds >= max(least, USUAL_START_SECONDS):
        title = "The job goes on after its Python has ended"
        yield _advice(job, after, "after_python", title, "in the rest of its script", _ELSEWHERE)
