"""A module for each finding, named after its rule. Modules are found by listing this folder.

A module has `judge(evidence)`, which gives a Finding, a list of them, or None. If it needs a figure from the trace, it
also has a class `Measured` and `measure(window)`, which runs once for each rank and window. Modules that begin with an
underscore are helpers. Three constants are optional:

- `URGENCY`: among findings of equal or unknown cost, a higher one comes first.
- `EXPLAINS`: the rules, each alone or as RULE:CAUSE, whose time is only a symptom of this one's.
- `IS_FALLBACK`: it stands only where no other finding has a cost in each step.
"""

import importlib
import pkgutil
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import msgspec

from .._measure.evidence import Evidence
from .._measure.summary import Section, StoredSection, Summary
from .._measure.window import Window
from . import _older_keys
from ._finding import Finding


class Rule(NamedTuple):
    name: str
    judge: Callable[[Evidence], Finding | list[Finding] | None]
    section: type[Section] | None
    measure: Callable[[Window], Section | None] | None
    urgency: int
    explains: tuple[str, ...]
    is_fallback: bool


@cache
def rules() -> list[Rule]:
    found = []
    for _, name, _ in pkgutil.iter_modules(__path__):
        if not name.startswith("_"):
            own = vars(importlib.import_module(f"{__name__}.{name}"))
            ranking = own.get("URGENCY", 0), own.get("EXPLAINS", ()), own.get("IS_FALLBACK", False)
            found.append(Rule(name, own["judge"], own.get("Measured"), own.get("measure"), *ranking))
    return sorted(found, key=lambda rule: (-rule.urgency, rule.name))


def _describe(error: Exception) -> str:
    return f"{type(error).__name__}: {error}"[:200]


def measure_all(window: Window | None, summary: Summary) -> None:
    """Fills the summary's sections. `window` is None for a trace without events."""
    for rule in rules():
        if rule.section and rule.measure:
            try:
                stored = StoredSection(rule.section.VERSION, msgspec.to_builtins(window and rule.measure(window)))
            except MemoryError:
                raise
            except Exception as error:
                stored = StoredSection(rule.section.VERSION, None, _describe(error))
            summary.sections[rule.name] = stored
    _older_keys.write(summary)


def read_older_keys(summary: Summary) -> None:
    _older_keys.read(summary)


def unmeasured(summary: Summary) -> list[str]:
    """The rules whose sections this summary lacks, or has in another version."""
    return [
        rule.name
        for rule in rules()
        if rule.section and getattr(summary.sections.get(rule.name), "version", None) != rule.section.VERSION
    ]


def judge_all(evidence: Evidence) -> tuple[list[Finding], dict[str, str]]:
    """The findings, and the error of each rule that failed in measuring or judging."""
    findings: list[Finding] = []
    errors = {name: stored.error for each in evidence.ranks for name, stored in each.sections.items() if stored.error}
    for rule in rules():
        try:
            found = rule.judge(evidence) or []
        except Exception as error:
            errors.setdefault(rule.name, _describe(error))
            continue
        for finding in found if isinstance(found, list) else [found]:
            finding.rule = rule.name
            findings.append(finding)
    return findings, errors
