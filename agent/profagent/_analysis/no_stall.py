"""The verdict where nothing large was found: that the time is well spent, where it goes, or what is missing."""

from typing import Literal

from .._advice.advice import LARGE_SHARE
from .._advice.words import device_word, hottest_in_library, of_step
from .._breakdown import lines
from .._breakdown.parts import Use, total
from .._breakdown.tree import Breakdown
from .._measure import busy, profile, throughput, totals
from .._measure.evidence import Evidence
from .._probe import frames
from .._spool.accounting import ASK_FOR_SECONDS
from .._text import duration
from .._traces.names import function_of
from .checked import hides_kernels, how_to_see_more

Kind = Literal["nothing to fix", "no large stall", "cannot tell", "no GPU data"]

USEFUL_SHARE = 0.8  # Of the whole job.
PEAK_SHARE = 0.5  # Of the device's limit, over all of its work.
MOST_UNEXPLAINED = 0.3
SHAPES_STEP = 12  # By default, the one in which FLOPs are counted.


def _without_device_data(evidence: Evidence) -> tuple[Kind, str]:
    spoiled = next((each for each in evidence.ranks if each.spoiled_by), None)
    if spoiled and spoiled.spoiled_by == "start-up":
        return "cannot tell", (
            f"Cannot tell: the first {duration(spoiled.start_up_ms / 1000)} of the trace are one-time start-up, such "
            "as loading kernels and first allocations, and too little follows. Warm up first, and record several steps."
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
    return "no GPU data", "No GPU data: " + (
        how_to_see_more(evidence)
        or "the job uses a device, but the trace has none of its events, which does not mean that it was idle. The "
        "job's output may have a warning from CUPTI, or another profiler held the device."
    )


def _hottest_line(job: Breakdown) -> str:
    for line in lines.hottest(job, 1):
        samples = [each for each in lines.samples(job) if str(each.place) == str(line)]
        return f" {line.share:.0%} of the time is at {line}.{hottest_in_library(samples)}"
    return ""


def missing_evidence(job: Breakdown) -> tuple[Kind, str] | None:
    evidence, ranks, device = job.evidence, job.evidence.usable, device_word(job.evidence)
    if evidence.lacks_device_data:
        return _without_device_data(evidence)
    if not ranks and evidence.dumps:
        return "cannot tell", "Cannot tell: these flight recorder dumps show no rank that holds up a collective."
    if not ranks and evidence.runs and (why := evidence.runs[0].why_no_prolog_saw_it):
        return "cannot tell", f"Cannot tell: {why}."
    if not ranks and not evidence.logs:
        line = _hottest_line(job)
        return "cannot tell", f"No training steps were seen.{line}" if line else "Cannot tell: nothing was recorded."
    if evidence.has_blanks and not ranks[0].has_launches:
        return "cannot tell", (
            f"Cannot tell: the {device} is idle for {of_step(job, evidence.blank_share)}, and the trace does not say "
            "when its work was launched, which would show why."
        )
    if evidence.has_blanks:
        why = "Kernels seem to be unrecorded, as happens inside CUDA graphs; profile:nsys sees those."
        if ranks[0].signs.sees_every_kernel:
            why = f"Another process seems to use this {device} too. Run the job on one of its own."
        return "cannot tell", (
            f"Cannot tell: for {of_step(job, evidence.blank_share)} the {device} had work queued, yet the trace shows "
            f"none running. {why}"
        )
    if not job.steps.seconds:
        return "cannot tell", f"Cannot tell: the job made too few steps.{_hottest_line(job)}"
    if (share := job.share(Use.UNEXPLAINED)) >= MOST_UNEXPLAINED:
        return "cannot tell", f"Cannot tell: nothing that was recorded explains {of_step(job, share)}."
    return None


def _costliest_work(evidence: Evidence) -> str:
    if not evidence.usable:
        return ""
    rank = evidence.usable[0]
    table = busy.operators(rank)
    costliest = [each for each in table if each.name != totals.NO_OPERATOR][:2]
    if rank.kernels and sum(each.ms for each in costliest) < rank.kernels[0].ms:
        costliest = rank.kernels[:2]
    shares = [(function_of(each.name)[:60], busy.step_share(rank, each, table)) for each in costliest]
    named = " and ".join(f"{name} ({share:.0%})" for name, share in shares if share >= 0.01)
    return f" The costliest work is {named}." if named else ""


def _in_a_library_s_model(evidence: Evidence) -> str:
    """The hot lines show only the user's call. Beside a device, the host's time says little of the work."""
    calls = [each for each in evidence.profile.steps if each.activity == frames.MODEL]
    in_plain_layers = profile.total(each for each in calls if each.library.startswith("torch/nn/"))
    call = None if evidence.has_device or in_plain_layers > profile.total(calls) / 2 else profile.hottest(calls)
    return hottest_in_library(calls, "the forward pass") if call and not call.inside.startswith("torch.") else ""


def _share_of_peak(evidence: Evidence) -> float | None:
    """Of all of the device's work, where most of it has a known rate. The rest counts as nothing."""
    rates = None if hides_kernels(evidence) else throughput.of(evidence)
    known = [(each.ms, each.share_of_peak) for each in rates.operators if each.share_of_peak] if rates else []
    if not known or sum(ms for ms, _ in known) < (compute := evidence.usable[0].split.compute) / 2:
        return None
    return min(1.0, sum(ms * min(1.0, share) for ms, share in known) / compute)


def verdict(job: Breakdown, has_small_findings: bool) -> tuple[Kind, str]:
    if missing := missing_evidence(job):
        return missing
    evidence, whole = job.evidence, job.whole - job.top(Use.PROFILING).seconds
    working = total(each for each in job.root.useful() if each.use != Use.GAPS)
    useful, of_peak = working / whole, _share_of_peak(evidence)
    worker = f"the {device_word(evidence)} works" if evidence.has_device else "operators run"
    speed = "" if of_peak is None else f", at {of_peak:.0%} of the device's limit"
    if useful >= USEFUL_SHARE and (of_peak or 0) >= PEAK_SHARE and not has_small_findings:
        span = "the job" if evidence.logs else "the recorded time"
        return "nothing to fix", f"Nothing to fix: {worker} for {useful:.0%} of {span}{speed}."
    in_steps = working / job.training
    time = "training time" if evidence.logs and evidence.facts.trains else "time"
    headline = f"No large stall: {worker} for {in_steps:.0%} of the {time}{speed}."
    outside = max((each for each in job.root.parts if each.use in _AROUND), key=lambda e: e.seconds, default=None)
    if evidence.logs and outside and outside.seconds >= 2 * LARGE_SHARE * job.whole:
        headline += f" {duration(outside.seconds)} of {duration(job.whole)} were {_AROUND[outside.use]}."
    return "no large stall", headline + _costliest_work(evidence) + _in_a_library_s_model(evidence)


_AROUND = {
    Use.BEFORE_PYTHON: "before Python started",
    Use.START_UP: "start-up",
    Use.TAIL: "after the last step",
    Use.AFTER_PYTHON: "after Python ended",
}


def _run_again(evidence: Evidence, request: str) -> str:
    command = f"profagent run --profile {request} -- YOUR_COMMAND"
    command = f"sbatch --comment=profile:{request} JOB_SCRIPT" if evidence.is_under_slurm else command
    return f"To see the operators and kernels, run it again with: {command}"


def next_step(job: Breakdown) -> list[str]:
    """The command that records what would tell more."""
    evidence = job.evidence
    if evidence.logs and evidence.runs and not evidence.windows:
        if evidence.still_running:
            return [f"To see the operators and kernels, record a window: profagent capture {evidence.runs[0].job}"]
        return [_run_again(evidence, "torch,skip=1" if evidence.logs[0].steps < SHAPES_STEP else "torch")]
    if not evidence.windows and any(entry.fix == ASK_FOR_SECONDS for run in evidence.runs for entry in run.ranks):
        return [_run_again(evidence, "torch,seconds=3")]
    if evidence.missed_the_steps:
        return ["The job ended before a step was recorded. To see one, run it again with profile:torch,skip=1."]
    is_short = evidence.logs and evidence.logs[0].steps < SHAPES_STEP and not evidence.still_running
    if evidence.usable and is_short and not throughput.of(evidence):
        return ["So short a job had no step in which to count FLOPs. Run it again with profile:torch,shapes."]
    return [how_to_see_more(evidence)] if hides_kernels(evidence) else []
