"""Figures and phrases that several pieces of advice use."""

import re
from itertools import takewhile

from .._breakdown.tree import Breakdown
from .._measure import pace, profile
from .._measure.evidence import Evidence
from .._measure.profile import Sample
from .._probe import frames
from .._probe.schema import Loader
from .._text import duration, name_ranks


def of_step(job: Breakdown, share: float) -> str:
    """'34% of a step (60 ms)'."""
    share = min(1.0, share)
    if step := pace.of(job.evidence):
        return f"{share:.0%} of a step ({duration(share * step.ms / 1000)})"
    return f"{share:.0%} of the window ({duration(share * job.steps.seconds)})"


def who(evidence: Evidence, ranks: list[int]) -> str:
    hosts = sorted({host for rank in ranks if (host := evidence.hosts.get(rank))})
    return name_ranks(ranks) + (f" on {', '.join(hosts)}" if 0 < len(hosts) <= 3 else "")


def is_gaudi(evidence: Evidence) -> bool:
    return evidence.facts.accelerator == "hpu" or any(each.engines for each in evidence.ranks[:1])


def device_word(evidence: Evidence) -> str:
    return "HPU" if is_gaudi(evidence) else "GPU"


def while_idle(job: Breakdown) -> str:
    return f"The {device_word(job.evidence)} sits idle" if job.evidence.has_device else "The model does not run"


def line_that_spells(evidence: Evidence, samples: list[Sample], pattern: str) -> list[Sample]:
    """The samples of the hottest line whose text has the pattern. Empty without one."""
    lines = profile.by_line(samples)
    evidence.add_texts(line[0].place for line in lines)
    return next((line for line in lines if line[0].place and re.search(pattern, line[0].place.text)), [])


BEGIN_ONCE = (
    "Steps begin the loader anew, as next(iter(loader)) does. Call iter() once, before the loop, and again only when "
    "it runs out."
)
UNSEEN_DEVICE = " The device may have been working meanwhile; nothing recorded shows it."


def library_line(stack: frames.Stack) -> str:
    """Where a library other than torch does this, below the user's own line. Empty where the user's code does it."""
    for path, line, function in takewhile(lambda frame: not frames.is_users(frame[0]), stack):
        if function.endswith("__torch_function__"):  # It only passes a call on.
            continue
        if (inside := frames.in_library(path)) and frames.is_installed(path) and not inside.startswith("torch/"):
            return f"{inside}:{line}"
    return ""


def library_that_makes(loader: Loader) -> str:
    """Empty also where the user calls a library's subclass of DataLoader, which passes its arguments on."""
    return library_line([frame for frame in loader.made_at if not frame[2].endswith("Loader.__init__")])


def hottest_in_library(samples: list[Sample], of: str = "that") -> str:
    """The hottest function of the library that the user called, and what that one calls in turn."""
    inside = profile.inside_library(samples)
    if not (place := profile.hottest(inside)):
        return ""
    share = profile.total(profile.by_function(inside)[0]) / profile.total(samples)
    name = next(frame[2] for each in inside for frame in each.stack if frame[:2] == (place.path, place.line))
    name = place.function if "<" in name else name  # With its class, from Python 3.11 on.
    calls = f", which calls {place.inside}" * bool(place.inside)
    return f" {share:.0%} of {of} is spent in {name}, at {frames.in_library(place.path)}:{place.line}{calls}."
