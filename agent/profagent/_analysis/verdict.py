"""Applies the rules, prices their findings, and says when there is nothing to fix or no way to tell."""

from collections.abc import Callable
from typing import Literal

from msgspec import Struct

from .._text import count
from . import rules_device, rules_job, rules_ranks
from .evidence import Evidence
from .finding import ENOUGH_STEPS, Finding, device_word, of_step, typical

UNEXPLAINED_SHARE = 0.3
RULES: tuple[Callable[[Evidence], Finding | list[Finding] | None], ...] = (
    rules_job.hang,
    rules_job.unused_gpus,
    rules_ranks.straggler,
    rules_ranks.loader_starvation,
    rules_device.host_bound,
    rules_ranks.exposed_communication,
    rules_ranks.gpu_without_nccl,
    rules_device.blocking_reads,
    rules_device.pageable_copies,
    rules_device.fp32_without_tensor_cores,
    rules_device.idle_matrix_engines,
    rules_device.data_parallel,
    rules_job.too_few_cpus,
    rules_job.throttling,
    rules_device.memory_near_limit,
    rules_job.recompilation,
    rules_job.pauses,
    rules_job.slowed_down,
    rules_job.start_up,
)
# These read shares of the step, which mean little when most of the step is a blank in the trace.
_NEED_A_WHOLE_TRACE = (rules_ranks.exposed_communication, rules_device.host_bound)


class Verdict(Struct):
    verdict: Literal["findings", "nothing to fix", "cannot tell", "no GPU data"]
    headline: str
    findings: list[Finding]
    notes: list[str]


def judge(evidence: Evidence) -> Verdict:
    blank = typical(evidence.measured, lambda each: each.split.share("idle"))
    findings: list[Finding] = []
    for rule in RULES:
        if (blank < UNEXPLAINED_SHARE or rule not in _NEED_A_WHOLE_TRACE) and (found := rule(evidence)):
            findings += found if isinstance(found, list) else [found]
    for finding in findings:
        _price(finding, evidence)
    findings.sort(key=lambda each: -1 if each.lost_share is None else each.lost_share, reverse=True)
    verdict, headline = _without_findings(evidence, blank)
    notes = _notes(evidence)
    if not findings:
        return Verdict(verdict, headline, [], notes)
    if verdict == "no GPU data" or blank >= UNEXPLAINED_SHARE:
        notes.insert(0, headline)
    return Verdict("findings", findings[0].title + ".", findings, notes)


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


def _without_findings(
    evidence: Evidence, blank: float
) -> tuple[Literal["nothing to fix", "cannot tell", "no GPU data"], str]:
    ranks, device = evidence.measured, device_word(evidence)
    if evidence.lacks_device_data:
        return "no GPU data", (
            "No GPU data: the job uses a device, but the trace has none of its events, which does not mean that it "
            "was idle. The job's output may have a warning from CUPTI, or another profiler held the device."
        )
    if not ranks:
        why = "the step log shows no fault, and no window was recorded" if evidence.logs else "nothing was recorded"
        return "cannot tell", f"Cannot tell: {why}."
    if blank >= UNEXPLAINED_SHARE:
        return "cannot tell", (
            f"Cannot tell: for {of_step(evidence, blank)} the {device} had work queued, yet the trace shows none "
            "running. Kernels seem to be unrecorded, as happens inside CUDA graphs; profile:nsys sees those."
        )
    busy = typical(ranks, lambda each: each.split.share("compute"))
    if evidence.on_device and typical(ranks, lambda each: each.counts.get("kernel", 0)) < 10 and busy < 0.6:
        return "cannot tell", "Cannot tell: the trace holds too few kernels."
    if busy < 0.5:
        part = max(("communication", "copies", "loader", "host"), key=ranks[0].split.share)
        share = of_step(evidence, typical(ranks, lambda each: each.split.share(part)))
        hint = " Adding `stack` to the request shows the Python lines." if part == "host" else ""
        return (
            "cannot tell",
            f"Cannot tell: compute is only {busy:.0%} and {part} time is {share}, but no rule finds a cause.{hint}",
        )
    worker = f"the {device} computes" if evidence.on_device else "operators run"
    return "nothing to fix", f"Nothing to fix: {worker} for {of_step(evidence, busy)}."


def _notes(evidence: Evidence) -> list[str]:
    notes = list(evidence.notes)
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
