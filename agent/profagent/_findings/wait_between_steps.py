"""The device idles between the ranges that the job marks as its steps, where a loop usually fetches its batch."""

from typing import ClassVar

from .._measure.evidence import Evidence
from .._measure.summary import Cost
from .._measure.window import Window
from ._finding import NOTABLE_SHARE, Finding, cost_share, device_word, in_every_step, of_step

LEAST_MS = 2.0  # A shorter gap is the loop's own overhead.


class Measured(Cost):
    PART: ClassVar[str] = "host"


def measure(window: Window) -> Measured | None:
    marked = window.steps.marked
    if marked is None:
        return None
    between = (~marked).longer_than(LEAST_MS * 1000)
    return Measured(window.per_step(lambda device: device.host & between))


def judge(evidence: Evidence) -> Finding | None:
    share = cost_share(evidence, Measured)
    if share is None or share < NOTABLE_SHARE:
        return None
    waiter = f"The {device_word(evidence)} sits idle" if evidence.on_device else "Nothing is computed"
    finding = in_every_step(
        evidence,
        share,
        cause="input",
        title="The job waits between its steps, probably for input",
        message=f"{waiter} for {of_step(evidence, share)} between the ranges that the job marks as its steps.",
        fix="Look at what the loop does before each range opens. If it fetches a batch there, prefetch it in worker "
        "processes; a server may simply be waiting for requests.",
    )
    finding.confidence = "low"
    return finding
