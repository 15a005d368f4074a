"""The verdict where no rule fires: whether the time is shown to be well spent, and otherwise where it goes."""

from functools import partial
from typing import Literal

from .._findings._finding import device_word, ms, of_step, typical
from .._measure import busy, hardware, profile, throughput, totals
from .._measure.evidence import DISTORTED, Evidence
from .._measure.summary import Summary
from .._traces.names import function_of

Kind = Literal["nothing to fix", "cannot tell", "no GPU data"]

DEVICE_COMPUTE_SHARE, CPU_COMPUTE_SHARE = 0.8, 0.6
MATRIX_SHARE = 0.5
PEAK_SHARE = 0.2
LEAST_KERNELS = 10
MOST_RANKS_READ = 8  # Classing every kernel's name on a thousand ranks would take seconds.
_OTHER_PARTS = {"communication": "communication", "copies": "copies", "loader": "the loader", "host": "host code"}


def _without_device_data(evidence: Evidence) -> tuple[Kind, str]:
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


def verdict(evidence: Evidence) -> tuple[Kind, str]:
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
        return "cannot tell", _without_a_window(evidence) if evidence.logs else "Cannot tell: nothing was recorded."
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
    if (
        evidence.on_device
        and typical(ranks, lambda each: each.counts.get("kernel", 0)) < LEAST_KERNELS
        and _busy(evidence) < 0.6
    ):
        return "cannot tell", "Cannot tell: the trace holds too few kernels."
    if evidence.logs and not ranks[0].step_count and ranks[0].kind not in ("timed", "script"):
        return (
            "cannot tell",
            f"Cannot tell: only part of one step was recorded, and it shows no fault.{_hot_line(evidence)}",
        )
    return _of_a_busy_job(evidence)


def _busy(evidence: Evidence) -> float:
    return typical(evidence.usable, lambda each: each.split.share("compute"))


def _hot_line(evidence: Evidence) -> str:
    steps = evidence.profile.behind_waits(evidence.profile.steps)
    lines = profile.by_line(steps)
    return (
        f" {profile.total(lines[0]) / profile.total(steps):.0%} of a step is at {profile.place_of(lines[0])}."
        if lines
        else ""
    )


def _without_a_window(evidence: Evidence) -> str:
    use = hardware.mean_gpu_use(evidence.samples, evidence.logs[0].first_step_at, evidence.logs[0].last_step_at)
    seen = "" if use is None else f", and the GPU is {use:.0%} busy"
    return f"Cannot tell without a window: the step log, stacks and settings show no fault{seen}.{_hot_line(evidence)}"


def _where_time_goes(evidence: Evidence) -> str:
    rank = evidence.usable[0]
    table = busy.operators(rank)
    costliest = [each for each in table if each.name != totals.NO_OPERATOR][:2]
    if rank.kernels and sum(each.ms for each in costliest) < rank.kernels[0].ms:
        costliest = rank.kernels[:2]
    parts = [(busy.step_share(rank, each, table), function_of(each.name)[:60]) for each in costliest]
    parts += [(typical(evidence.usable, partial(_part, part=part)), name) for part, name in _OTHER_PARTS.items()]
    named = [f"{name} ({share:.0%})" for share, name in sorted(parts, reverse=True)[:2] if share >= 0.01]
    return f"Most of {'a step' if rank.step_count else 'the time'} goes to {' and '.join(named)}."


def _part(summary: Summary, part: str) -> float:
    return summary.split.share(part)


def _of_a_busy_job(evidence: Evidence) -> tuple[Kind, str]:
    """Nothing to fix takes evidence: the device computes, it does matrix work, and not far below its limits."""
    ranks, computing = evidence.usable, _busy(evidence)
    matrix, rates = typical(ranks[:: len(ranks) // MOST_RANKS_READ or 1], busy.matrix_share), throughput.of(evidence)
    rated = [(each.ms, each.share_of_peak) for each in rates.operators if each.flops_per_s] if rates else []
    known = [(ms, share) for ms, share in rated if share is not None]
    of_peak = sum(ms * share for ms, share in known) / sum(ms for ms, _ in known) if known else None
    if computing < (DEVICE_COMPUTE_SHARE if evidence.on_device else CPU_COMPUTE_SHARE):
        doubt = f"compute is only {computing:.0%}"
        if (evidence.distortion or 1) >= DISTORTED and not ranks[0].inflated:
            doubt = f"the window's steps took {evidence.distortion:.1f} times as long as the usual ones"
    elif matrix < MATRIX_SHARE:
        doubt = f"matrix work is only {matrix:.0%} of compute"
    elif of_peak is not None and of_peak < PEAK_SHARE:
        doubt = f"matrix work runs at only {of_peak:.0%} of the device's limit"
    else:
        worker = (
            f"{'each' if ranks[0].devices else 'the'} {device_word(evidence)} computes"
            if evidence.on_device
            else "operators run"
        )
        speed = "" if of_peak is None else f", at {of_peak:.0%} of the device's limit"
        return (
            "nothing to fix",
            f"Nothing to fix: {worker} for {of_step(evidence, computing)}, and {matrix:.0%} of that is matrix "
            f"work{speed}.",
        )
    return (
        "cannot tell",
        f"Cannot tell what to change: no rule finds a cause, but {doubt}. {_where_time_goes(evidence)}",
    )


def checked(evidence: Evidence) -> list[str]:
    """What the rules had the evidence to judge."""
    had = {
        "waits for data and for the host": evidence.usable or evidence.logs,
        "waits for other ranks": len(evidence.usable) > 1,
        "copies, number formats and kernels": evidence.on_device,
        "operators": evidence.usable and not evidence.on_device,
        "pauses and memory over the run": evidence.logs,
        "settings": evidence.facts.wrapper,
    }
    return [name for name, known in had.items() if known]


def next_step(evidence: Evidence) -> list[str]:
    """The command that records what would tell more."""
    if evidence.logs and evidence.runs and not evidence.windows:
        if evidence.still_running:
            return [f"To see the operators and kernels, record a window: profagent capture {evidence.runs[0].job}"]
        return ["To see the operators and kernels, run it again with: sbatch --comment=profile:torch JOB_SCRIPT"]
    hidden = evidence.usable and not evidence.profile.samples and not evidence.usable[0].functions
    unexplained = hidden and typical(evidence.usable, partial(_part, part="host")) > 1 - DEVICE_COMPUTE_SHARE
    return ["Adding `stack` to the request shows the Python lines."] if unexplained else []
