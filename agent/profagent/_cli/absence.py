"""Why a job whose comment asks for a profile has no run in the archive."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from .. import _request, _slurm
from .._errors import NoSuchRun, Unreadable
from .._files import open_regular
from .._text import LATE_COMMENT

NOTICE_WITHIN_BYTES = 1 << 20
_NOTHING_ARRIVED = (
    "nothing has reached the archive: the node's agent is down, it cannot write the archive, or the prolog failed. "
    "An agent ships what it holds once that is mended; your admin can run `profagent doctor` on the node"
)


def _was_announced(job: str) -> bool | None:
    """Whether the job's stderr has the line that a profiled job begins with. None where it cannot be read."""
    path = _slurm.stderr_of(job)
    with suppress(OSError, Unreadable):
        if path:
            with open_regular(Path(path)) as file:
                return b"profagent: profiling with " in file.read(NOTICE_WITHIN_BYTES)
    return None


def explain(job: str) -> str:
    """Slurm does not keep the comment that a job began with, so the job's own output has to tell."""
    announced = _was_announced(job)
    if announced:
        return _NOTHING_ARRIVED
    if announced is None:
        return f"either {LATE_COMMENT}. Or {_NOTHING_ARRIVED}"
    return (
        f"the job's output shows no sign of profiling, so it seems that {LATE_COMMENT}. If the comment was there from "
        "the start, nothing has reached the archive yet; should that last, tell your admin"
    )


@contextmanager
def explained(job: str) -> Iterator[None]:
    try:
        yield
    except NoSuchRun as absence:
        known = _slurm.job(job)
        spec = _request.find_spec(known.comment) if known and not known.waiting else None
        if spec is None or spec.lower() == _request.OFF:
            raise
        raise NoSuchRun(f"{absence}: {explain(job)}") from None
