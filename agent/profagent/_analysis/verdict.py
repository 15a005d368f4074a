"""Puts the findings on a job's health and on its time together, and gives the verdict."""

from dataclasses import dataclass
from typing import Literal

from .. import _advice
from .._advice import pricing
from .._advice.advice import LARGE_SHARE
from .._breakdown import tree
from .._health import checks
from .._measure import pace
from .._measure.evidence import Evidence
from .._measure.stragglers import ENOUGH_STEPS
from .._records.finding import Finding
from .._text import count, duration, name_ranks
from . import no_stall
from .checked import checked
from .headline import put_first

NOTABLE_LOSS = 0.01  # A few kernels are always still queued when the profiler stops.
_SAVE_NO_TIME = ("spinning_threads",)  # They free resources, so they come last.


@dataclass
class Verdict:
    verdict: Literal["findings"] | no_stall.Kind
    headline: str
    findings: list[Finding]
    notes: list[str]
    checked: list[str]
    job: tree.Breakdown


def _together(job: tree.Breakdown, health: list[Finding], priced: list[Finding]) -> list[Finding]:
    """Lost work and a hang claim their time first. The others' savings are of what that leaves."""
    evidence, left = job.evidence, 1.0
    if any(each.rule == "model_on_cpu" for each in priced):
        health = [each for each in health if each.rule != "unused_gpus"]
    for finding in health:
        if finding.lost_share is not None:
            finding.lost_share = pricing.round_down(min(finding.lost_share, left))
            left = max(0.0, left - finding.lost_share)
    claimed = sum(each.lost_share or 0 for each in priced)
    for finding in priced if claimed > left else ():
        finding.lost_share = finding.lost_share and pricing.round_down(finding.lost_share * left / claimed)
        finding.least_lost_share = finding.least_lost_share and finding.least_lost_share * left / claimed
    gpu_hours = job.whole * evidence.gpus / 3600
    idle_hours = sum(each.gpu_hours or 0 for each in health if each.rule == "unused_gpus")
    for finding in health + priced:
        finding.hosts = finding.hosts or sorted({evidence.hosts.get(rank, "") for rank in finding.ranks} - {""})
        if finding.lost_share is not None and evidence.logs and evidence.gpus:
            finding.gpu_hours = finding.lost_share * max(0.0, gpu_hours - idle_hours)
    urgent = [each for each in health if each.rule not in ("throttling", "memory_near_limit")]
    large = [each for each in priced if _is_large(job, each)]
    small = [each for each in health + priced if each not in urgent and each not in large]
    return urgent + large + sorted(small, key=lambda each: each.rule in _SAVE_NO_TIME)


def _is_large(job: tree.Breakdown, finding: Finding) -> bool:
    if finding.rule in _SAVE_NO_TIME:
        return False
    return finding.lost_share is None or finding.lost_share * job.whole >= LARGE_SHARE * job.training


def judge(evidence: Evidence) -> Verdict:
    job = tree.of(evidence)
    (health, failed_checks), (advice, failed_advice) = checks.run(evidence, job.whole), _advice.on(job)
    priced, errors = pricing.findings(job, advice), failed_checks | failed_advice
    is_large = bool(health) or any(_is_large(job, each) for each in priced)
    findings = _together(job, health, priced)
    evidence.add_texts(finding.where for finding in findings)
    notes = [f"The rule {rule} failed, and was left out ({error})." for rule, error in errors.items()]
    notes += _notes(evidence)
    if not is_large:
        verdict, headline = no_stall.verdict(job, bool(findings or errors))
        return Verdict(verdict, headline, findings, no_stall.next_step(job) + notes, checked(evidence), job)
    if (evidence.lacks_device_data or evidence.has_blanks) and (missing := no_stall.missing_evidence(job)):
        notes.insert(0, missing[1])
    if not (evidence.ending and evidence.ending.crashed):
        notes += no_stall.next_step(job)
    return Verdict("findings", put_first(findings, evidence), findings, notes, checked(evidence), job)


def _notes_on_what_was_left_out(evidence: Evidence) -> list[str]:
    notes, usable = [], evidence.usable
    if start_up := max((each.start_up_ms for each in usable), default=0):
        notes.append(
            f"The first {duration(start_up / 1000)} are one-time start-up, such as loading kernels, and were left out."
        )
    if (lost := max((each.lost_kernels for each in usable), default=0)) >= NOTABLE_LOSS:
        notes.append(f"The profiler lost up to {lost:.0%} of a rank's kernels. Their time is not charged to the host.")
    for reason in sorted({each.spoiled_by for each in evidence.ranks} - {""}) if usable else ():
        spoiled = [each.rank for each in evidence.ranks if each.spoiled_by == reason]
        notes.append(f"Left out {name_ranks(spoiled)}, because of {reason}.")
    if usable and usable[0].captures_graphs:
        notes.append("This window shows CUDA graphs being captured, which happens once, before they are replayed.")
    if usable and all(each.device_operators is None for each in usable):
        notes.append("Most kinds of kernel were not checked: release 0.1 archived this run, and its traces are gone.")
    return notes


def _notes(evidence: Evidence) -> list[str]:
    notes = evidence.notes + _notes_on_what_was_left_out(evidence)
    ranks = evidence.ranks
    if evidence.distortion:
        change = evidence.distortion - 1
        notes.append(
            f"Profiling slowed the window's steps by {change:.0%}."
            if change >= 0.02
            else "Profiling did not measurably slow the window's steps."
        )
    seen, step = next((each.split.total for each in evidence.usable if each.step_count), 0), pace.logged(evidence)
    if step and 0 < seen < step.ms / 2:
        notes.append(
            f"The window's steps took only {duration(seen / 1000)}, so its operators may not be the usual ones. "
            "skip= in the request records other steps."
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
