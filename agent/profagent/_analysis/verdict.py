"""Prices the findings, and says when there is nothing to fix or no way to tell."""

from typing import Literal

from msgspec import Struct

from .. import _findings
from .._findings._finding import Finding, ms
from .._measure.evidence import Evidence
from .._measure.stragglers import ENOUGH_STEPS
from .._text import count, name_ranks
from . import charging, locate, no_finding
from .headline import put_first

MOST_RULES_NAMED = 4
NOTABLE_LOSS = 0.01  # A few kernels are always still queued when the profiler stops.


class Verdict(Struct):
    verdict: Literal["findings", "nothing to fix", "cannot tell", "no GPU data"]
    headline: str
    findings: list[Finding]
    notes: list[str]
    checked: list[str] = []


def judge(evidence: Evidence) -> Verdict:
    findings, errors = _findings.judge_all(evidence)
    findings = charging.charge(findings, evidence)
    for finding in findings:
        finding.where = finding.where or locate.where(finding, evidence)
    findings.sort(key=lambda each: -1 if each.lost_share is None else each.lost_share, reverse=True)
    evidence.add_texts(finding.where for finding in findings)
    verdict, headline = no_finding.verdict(evidence)
    notes = [f"The rule {rule} failed, and was left out ({error})." for rule, error in errors.items()]
    notes += _notes(evidence)
    if not findings:
        if errors and verdict == "nothing to fix":
            verdict, headline = "cannot tell", "Cannot tell: a rule failed, and the others find nothing."
        return Verdict(verdict, headline, [], no_finding.next_step(evidence) + notes, no_finding.checked(evidence))
    if evidence.lacks_device_data or evidence.has_blanks:
        notes.insert(0, headline)
    if not evidence.windows and not (evidence.ending and evidence.ending.crashed):
        notes += no_finding.next_step(evidence)
    return Verdict("findings", put_first(findings, evidence), findings, notes, no_finding.checked(evidence))


def _notes_on_what_was_left_out(evidence: Evidence) -> list[str]:
    notes, usable = [], evidence.usable
    if start_up := max((each.start_up_ms for each in usable), default=0):
        notes.append(f"The first {ms(start_up)} are one-time start-up, such as loading kernels, and were left out.")
    if (lost := max((each.lost_kernels for each in usable), default=0)) >= NOTABLE_LOSS:
        notes.append(f"The profiler lost up to {lost:.0%} of a rank's kernels. Their time is not charged to the host.")
    for reason in sorted({each.spoiled_by for each in evidence.ranks} - {""}) if usable else ():
        spoiled = [each.rank for each in evidence.ranks if each.spoiled_by == reason]
        notes.append(f"Left out {name_ranks(spoiled)}, because of {reason}.")
    if usable and usable[0].captures_graphs:
        notes.append("This window shows CUDA graphs being captured, which happens once, before they are replayed.")
    if usable and (rules := sorted(set.intersection(*(set(_findings.unmeasured(each)) for each in usable)))):
        more = f" and {len(rules) - MOST_RULES_NAMED} more" * (len(rules) > MOST_RULES_NAMED)
        notes.append(
            f"Not checked: {', '.join(rules[:MOST_RULES_NAMED])}{more}. Another release archived this run, and "
            "its traces cannot be read again."
        )
    return notes


def _notes(evidence: Evidence) -> list[str]:
    notes = evidence.notes + _notes_on_what_was_left_out(evidence)
    ranks = evidence.ranks
    if evidence.distortion:
        change = evidence.distortion - 1
        notes.append(
            f"Profiling slowed the window's steps by {change:.0%}."
            if change >= 0.02
            else "Profiling did not measurably slow the window."
        )
    if len(ranks) > 1 and min(len(each.steps) for each in ranks) < ENOUGH_STEPS:
        steps = min(each.step_count for each in ranks)
        notes.append(f"With {count(steps, 'step')} recorded, no straggler can be named; that takes {ENOUGH_STEPS + 1}.")
    if repairs := sum(each.repairs for each in ranks):
        notes.append(f"Made {count(repairs, 'repair')} to damaged events; the original files are kept as they were.")
    if cut := sum(each.cut_off for each in ranks):
        notes.append(f"{count(cut, 'trace')} cut off: the whole events before the cut were used.")
    if len(evidence.windows) > 1:
        others = [name for name in evidence.windows if name != evidence.window]
        notes.append(f"--window shows another: {', '.join(others[:8])}.")
    return notes
