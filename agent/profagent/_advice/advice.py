"""What one module says about some parts of the tree."""

from dataclasses import dataclass, field

from .._breakdown.parts import Part, Use, total
from .._records.places import Place

SMALL_SHARE = 0.05  # Of the training time. A smaller loss is not worth the reader's attention.
LARGE_SHARE = 0.1  # A smaller saving is seldom worth a change to the code.


@dataclass(kw_only=True)
class Advice:
    rule: str
    cause: str
    title: str
    message: str
    fix: str
    parts: list[Part]  # Leaves of the tree.
    saves: float | None = 1.0  # The most of their time that the fix can save, as a fraction. None is unknown.
    usually_saves: float | None = None  # Where that is less. The low end of the range follows from it.
    least: float = SMALL_SHARE  # 0 for what is reported whatever it costs.
    where: Place | None = None  # By default, the largest part's.
    has_a_line: bool = True  # False where the line at which the time passes is not the one to edit.
    ranks: list[int] = field(default_factory=list)  # By default, the largest part's.
    setting: str = ""  # Of several pieces that change the same setting or line, only the costliest is shown.
    is_sure: bool = True
    comes_first: bool = False  # It names what causes these parts, so other advice has only what it leaves.
    keeps_on_the_device: bool = False  # So the fix also ends the copies, reads and host code at its line.
    rewrites: set[str] = field(default_factory=set)  # The lines that the fix does away with, as their places print.

    @property
    def largest_part(self) -> Part:
        return max(self.parts, key=lambda each: each.seconds, default=Part(Use.JOB, 0))

    def absorb(self, other: "Advice") -> None:
        """Its saving becomes part of this one's, since one edit brings both."""
        parts = list(dict.fromkeys(self.parts + other.parts))
        self.saves, self.parts = min(1.0, (self.seconds + other.seconds) / total(parts)), parts

    @property
    def seconds(self) -> float:
        return total(self.parts) * min(1.0, self.saves or 0.0)
