"""What a report tells the user of one cause."""

from typing import Literal

from msgspec import Struct

from .places import Place

PASTE = "put this line before training: "  # A fix that has these words ends with the code.


def words_and_code(fix: str) -> tuple[str, str]:
    """Code to paste is shown apart, since wrapping would break it."""
    words, paste, code = fix.partition(PASTE)
    return words + (paste and "put the line below before training."), code


class Finding(Struct, kw_only=True):
    rule: str = ""
    cause: str
    title: str
    message: str
    fix: str
    where: Place | None = None  # The line of the user's own code to look at.
    ranks: list[int] = []
    hosts: list[str] = []
    step_share: float | None = None  # The most that the fix can save, as a share of a steady step.
    lost_share: float | None = None  # The same as a share of the job's whole time.
    least_lost_share: float | None = None  # The low end of that saving.
    expected_step_ms: float | None = None  # What today's step, with the same work, would take after the fix.
    gpu_hours: float | None = None
    confidence: Literal["high", "low"] = "high"
