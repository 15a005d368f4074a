"""Names a library's own argument for a change, so that the user need not look for it."""

from collections.abc import Iterable

from .._measure import profile
from .._measure.evidence import Evidence
from .._measure.profile import Sample
from .._probe import frames
from .._records.archived import LibraryOption, OptionKind


def on(evidence: Evidence, kind: OptionKind, stack: frames.Stack) -> list[LibraryOption]:
    """Those of the function or class that lies nearest to the user's own call."""
    known = [each for each in evidence.profile.options if each.kind == kind]
    for frame in reversed(stack):
        if found := [each for each in known if each.reaches(frame)]:
            return [each for each in found if each.owner == found[0].owner]
    return []


def around(evidence: Evidence, kind: OptionKind, samples: Iterable[Sample]) -> list[LibraryOption]:
    """Likewise, for more than half of the samples' time."""
    groups: dict[tuple[LibraryOption, ...], list[Sample]] = {}
    for each in (samples := list(samples)):
        groups.setdefault(tuple(on(evidence, kind, each.stack)), []).append(each)
    return next((list(key) for key, own in groups.items() if profile.total(own) > profile.total(samples) / 2), [])


def setting(found: list[LibraryOption], value: object) -> str:
    return f"Set {found[0].name}={value}, an argument of {found[0].owner}."


def naming(found: list[LibraryOption], purpose: str) -> str:
    """Where the value is for the user to choose. Empty without options."""
    if not found:
        return ""
    return f" {found[0].owner} has the argument {' or '.join(each.name for each in found[:2])} {purpose}."
