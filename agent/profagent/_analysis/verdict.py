"""Prices the findings, and says when there is nothing to fix or no way to tell."""

from typing import Literal

from msgspec import Struct

from .. import _findings
from .._findings._finding import Finding, device_word, ms, of_step, typical
from .._measure.evidence import Evidence
from .._measure.stragglers import ENOUGH_STEPS
from .._text import count, name_ranks
from . import locate
from .headline import put_first

HEALTHY_COMPUTE_SHARE = 0.5
LEAST_KERNELS = 10
NOTABLE_LOSS = 0.01  # A few kernels are always still queued when the profiler stops.


class Verdict(Struct):
    verdict: Literal["findings", "nothing to fix", "cannot tell", "no GPU data"]
    headline: str
    findings: list[Finding]
    notes: list[str]


def judge(evidence: Evidence) -> Verdict:
    findings, errors = _findings.judge_all(evidence)
    for finding in findings:
        _price(finding, evidence)
        finding.where = finding.where or locate.where(finding, evidence)
    findings.sort(key=lambda each: -1 if each.lost_share is None else each.lost_share, reverse=True)
    evidence.add_texts(finding.where for finding in findings)
    verdict, headline = _without_findings(evidence)
    notes = [f"The rule {rule} failed, and was left out ({error})." for rule, error in errors.items()]
    notes += _notes(evidence)
    if not findings:
        if errors and verdict == "nothing to fix":
            verdict, headline = "cannot tell", "Cannot tell: a rule failed, and the others find nothing."
        return Verdict(verdict, headline, [], notes)
    if evidence.lacks_device_data or evidence.has_blanks:
        notes.insert(0, headline)
    return Verdict("findings", put_first(findings, evidence), findings, notes)


def _price(finding: Finding, evidence: Evidence) -> None:
    totals = evidence.budget
    if finding.step_share is not None:
        finding.step_share = round(min(finding.step_share, 1.0), 4)
        finding.lost_share = finding.step_share * (totals.steps / totals.total if totals and totals.steps else 1)
    if finding.lost_share is not None:
        finding.lost_share = round(min(finding.lost_share, 1.0), 4)
        if totals and evidence.gpus:
            finding.gpu_hours = finding.lost_share * totals.total * evidence.gpus / 3600
    finding.hosts = finding.hosts or sorted({evidence.hosts.get(rank, "") for rank in finding.ranks} - {""})


def _without_device_data(evidence: Evidence) -> tuple[Literal["cannot tell", "no GPU data"], str]:
    spoiled = next((each for each in evidence.ranks if each.spoiled_by), None)
    if spoiled and spoiled.spoiled_by == "start-up":
        return "cannot tell", (
            f"Cannot tell: the first {ms(spoiled.start_up_ms)} of the trace are one-time start-up, such as loading "
            "kernels and first allocations, and too little follows. Warm up first, and record several steps."
        )
    if spoiled:
        return "cannot tell", (
            f"Cannot tell: the profiler lost {spoiled.lost_kernels:.0%} of the kernels, or their times, so the "
            f"{device_word(evidence)} only looks idle. Its buffer may have been full: record fewer steps, or use nsys."
        )
    if sign := next((each.device_sign for each in evidence.ranks if each.device_sign), ""):
        return "no GPU data", (
            f"No GPU data: the job seems to use a device whose work profagent cannot see, since {sign}. "
            "The host's operators alone do not show what holds it up; use the device's own profiler."
        )
    return "no GPU data", (
        "No GPU data: the job uses a device, but the trace has none of its events, which does not mean that it "
        "was idle. The job's output may have a warning from CUPTI, or another profiler held the device."
    )


def _without_findings(evidence: Evidence) -> tuple[Literal["nothing to fix", "cannot tell", "no GPU data"], str]:
    ranks, device = evidence.usable, device_word(evidence)
    if evidence.lacks_device_data:
        return _without_device_data(evidence)
    if not ranks and evidence.dumps:
        return "cannot tell", "Cannot tell: these flight recorder dumps show no rank that holds up a collective."
    if not ranks and evidence.runs and (why := evidence.runs[0].why_no_prolog_saw_it):
        return "cannot tell", f"Cannot tell: {why}."
    if not ranks and not evidence.logs and (lines := evidence.profile.lines(1)):
        return "cannot tell", f"No training steps were seen. {lines[0].share:.0%} of the time is at {lines[0]}."
    if not ranks:
        why = "the step log shows no fault, and no window was recorded" if evidence.logs else "nothing was recorded"
        return "cannot tell", f"Cannot tell: {why}."
    if evidence.has_blanks and not ranks[0].has_launches:
        return "cannot tell", (
            f"Cannot tell: the {device} is idle for {of_step(evidence, evidence.blank_share)}, and the trace does not "
            "say when its work was launched, which would show why."
        )
    if evidence.has_blanks:
        return "cannot tell", (
            f"Cannot tell: for {of_step(evidence, evidence.blank_share)} the {device} had work queued, yet the trace "
            "shows none running. Kernels seem to be unrecorded, as happens inside CUDA graphs; profile:nsys sees those."
        )
    busy = typical(ranks, lambda each: each.split.share("compute"))
    if evidence.on_device and typical(ranks, lambda each: each.counts.get("kernel", 0)) < LEAST_KERNELS and busy < 0.6:
        return "cannot tell", "Cannot tell: the trace holds too few kernels."
    if busy < HEALTHY_COMPUTE_SHARE:
        part = max(("communication", "copies", "loader", "host"), key=ranks[0].split.share)
        share = of_step(evidence, typical(ranks, lambda each: each.split.share(part)))
        hint = " Adding `stack` to the request shows the Python lines." * (
            part == "host" and not evidence.profile.samples
        )
        return (
            "cannot tell",
            f"Cannot tell: compute is only {busy:.0%} and {part} time is {share}, but no rule finds a cause.{hint}",
        )
    if evidence.logs and not ranks[0].step_count and ranks[0].kind not in ("timed", "script"):
        return "cannot tell", "Cannot tell: only part of one step was recorded, and it shows no fault."
    worker = f"{'each' if ranks[0].devices else 'the'} {device} computes" if evidence.on_device else "operators run"
    return "nothing to fix", f"Nothing to fix: {worker} for {of_step(evidence, busy)}."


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
        notes.append(
            f"Not checked: {', '.join(rules)}. Another release archived this run, and its traces cannot be read again."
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
