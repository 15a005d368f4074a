"""Training stops for a loader that ordinary steps do not read, such as validation's."""

from collections.abc import Iterator

from ..._breakdown.parts import Use, total
from ..._breakdown.tree import Breakdown
from ..._records.finding import PASTE
from ..._text import count, duration
from ..advice import Advice
from ..loader_settings import fix_in_pauses
from ..words import who

_LESS_OFTEN = "If it is for validation, you can also validate less often."


def advise(job: Breakdown) -> Iterator[Advice]:
    if not (parts := job.top(Use.PAUSES).leaves(Use.LOADER)):
        return
    longest = max(parts, key=lambda each: each.seconds)
    best = fix_in_pauses(job, parts, longest.ranks[0])
    last = [each for each in job.leaves(Use.TAIL) if each.where and str(each.where) == str(longest.where)]
    yield Advice(
        rule="too_many_workers" if best.workers == 0 else "loader_starvation",
        cause="input",
        parts=parts + last,
        saves=best.saves,
        title="Training stops to wait for a data loader",
        message=f"Ordinary steps do not read it. {count(longest.count, 'pause')} waited {duration(total(parts))} for "
        f"it in all, in {who(job.evidence, longest.ranks)}. {best.why}".strip(),
        fix=best.fix if PASTE in best.fix else f"{best.fix} {_LESS_OFTEN}",
        where=best.where,
    )
