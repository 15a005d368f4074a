"""Python's garbage collector holds up the steps, because the job calls it or because it runs by itself."""

from collections.abc import Iterator

from ..._breakdown import garbage_parts
from ..._breakdown.parts import Use, total
from ..._breakdown.tree import Breakdown
from ..._records.places import Place
from ..._text import count, duration
from ..advice import Advice
from ..words import library_line

_WORDS = {
    Use.CALLED_GARBAGE: (
        "gc.collect() holds up training",
        "Take gc.collect() out of the step, or call it only every few hundred steps.",
    ),
    Use.GARBAGE: (
        "Python's automatic garbage collection holds up training",
        "Call gc.freeze() once the data is loaded, or gc.disable() and then gc.collect() every few hundred steps.",
    ),
}
_IN_TURN = " The ranks collect at different times, and each waits for the others."
_IN_STEP = "Call gc.disable() before the loop, and gc.collect() at the same step on all ranks, every few hundred steps."


def _library_that_calls(job: Breakdown, place: Place | None) -> str:
    own = [each for each in job.evidence.profile.samples if place and each.place and str(each.place) == str(place)]
    return library_line(max(own, key=lambda each: each.seconds).stack) if own else ""


def advise(job: Breakdown) -> Iterator[Advice]:
    for use, (title, fix) in _WORDS.items():
        if not (parts := job.leaves(use)):
            continue
        seconds, worst = max(
            ((garbage_parts.seconds_of(log, use), log) for log in job.evidence.logs), key=lambda pair: pair[0]
        )
        garbage = worst.log.garbage
        what = "Automatic collections" if use == Use.GARBAGE else f"{count(garbage.calls, 'call')} of gc.collect()"
        message = f"{what} took {duration(seconds)} in {count(garbage.steps, 'step')}"
        message += f" on rank {worst.rank}." if len(job.evidence.logs) > 1 else "."
        if use == Use.CALLED_GARBAGE and (caller := _library_that_calls(job, parts[0].where)):
            message += f" The call is a library's, at {caller}."
            fix = "Call gc.freeze() once the libraries and the data are loaded, so that collections are quick."
        if garbage_parts.are_in_turn(job.evidence, use):
            message, fix = message + _IN_TURN, _IN_STEP
        elif len(job.evidence.logs) > 1 and total(parts) > 1.5 * seconds * worst.steps / garbage.steps:
            message += _IN_TURN
        yield Advice(
            rule="garbage_collection",
            cause="garbage",
            parts=parts,
            title=title,
            message=message,
            fix=fix,
            has_a_line=use == Use.CALLED_GARBAGE,
        )
