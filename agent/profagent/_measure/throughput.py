"""How well the device works: the FLOPs and bytes of the shapes step, over the times of a window."""

from math import isclose
from statistics import fmean
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from .._peak import Peak
from .._records.archived import Facts, RankLog
from .._records.summary import OperatorWork, Summary, Work
from .._traces.names import is_matrix_work
from . import items, peaks
from .evidence import Evidence

COSTLY_SHARE = 0.01  # Of the time of all operators.
LEAST_COUNTED = 0.8  # Of the time of matrix work. With less, the step's FLOPs would be far too low.
MOST_PLAUSIBLE = 1.0  # Beyond that, the step with shapes was not like the others.
LIKE_TIMES = 0.4  # Steps with like inputs differ by less, though one records shapes and the others kernels.


class OperatorRate(Struct):
    name: str
    ms: float  # Per step.
    format: str
    flops_per_s: float | None  # None for an operator that is no matrix work.
    bytes_per_s: float
    bytes_per_call: float
    # The rest is None for an unknown device, and for copies to or from the host.
    share_of_peak: float | None = None  # Of the limit that bounds it.
    bound: Literal["compute", "memory"] | None = None

    @property
    def flops_per_byte(self) -> float:
        return (self.flops_per_s or 0) / (self.bytes_per_s or 1)


class Throughput(Struct):
    rank: int
    format: str  # Of most of the step's FLOPs.
    flops_per_step: float | None
    flops_per_s: float | None
    bytes_per_s: float
    mfu: float | None
    peak_flops_per_s: float | None  # For `format`.
    peak_bytes_per_s: float | None
    operators: list[OperatorRate]  # Costliest first.


def _format(operator: str, stored: str, summary: Summary, facts: Facts) -> str:
    """An fp32 tensor is multiplied in TF32 where that is allowed."""
    allowed = facts.tf32_convolutions if "conv" in operator else facts.tf32_products
    if allowed is None:
        allowed = any("tf32" in each.name or "s1688gemm" in each.name for each in summary.kernels[:20])
    return "tf32" if stored == "fp32" and allowed and summary.device and not 0 < facts.compute_major < 8 else stored


def _rate(work: OperatorWork, ms: float, number_format: str, peak: Peak | None) -> OperatorRate:
    seconds = ms / 1000
    speeds = work.flops / seconds or None, work.bytes / seconds
    rate = OperatorRate(work.name, round(ms, 4), number_format, *speeds, work.bytes / (work.calls or 1))
    most_flops = peak and peak.flops_per_s(number_format)
    if peak and peak.gb_per_s and (most_flops if work.flops else not is_matrix_work(work.name)):
        computing, moving = (rate.flops_per_s or 0) / (most_flops or 1), rate.bytes_per_s / (peak.gb_per_s * 1e9)
        rate.bound = "compute" if computing > moving else "memory"
        rate.share_of_peak = round(min(1.0, max(computing, moving)), 4)  # A cache is faster than the memory.
    return rate


def _crosses_the_bus(operator: str, ms: float, summary: Summary) -> bool:
    """The device's memory is then not what limits it."""
    return operator == "aten::copy_" and summary.signs.copying_ms > ms / 2


def _times_as_large(work: Work, summary: Summary, log: RankLog | None) -> float:
    """The window's steps, beside the shapes step. A recorded step's input is not looked at, so only its time tells."""
    walls = {each.step: each.wall + each.paused for each in log.log.disturbed} if log else {}
    window = [walls[each.number] for each in summary.steps if each.number in walls]
    if summary.work or not log or not items.differ_in_size(log) or not window or not walls.get(work.step):
        return 1.0
    ratio = fmean(window) / walls[work.step]
    return 1.0 if isclose(ratio, 1, rel_tol=LIKE_TIMES) else ratio


def _is_of_the_same_step(work: Work, summary: Summary, trials: list[int]) -> bool:
    """The shapes step may have held an evaluation, or belong to a sweep's earlier model."""
    if not summary.steps or any(work.step < first <= summary.steps[-1].number for first in trials):
        return False
    calls = {each.name: each.calls / summary.step_count for each in summary.operators}
    return all(
        isclose(each.calls, calls.get(each.name, 0), rel_tol=0.2)
        for each in work.operators
        if each.flops and each.calls
    )


def _peak_of_cores(evidence: Evidence, summary: Summary) -> Peak | None:
    speed = next((each.core_speed for each in evidence.samples if each.node == summary.host), None)
    facts = evidence.facts_of(summary.rank)
    return (
        peaks.of_cores(*speed, min(facts.threads, len(facts.cpus))) if speed and facts.threads and facts.cpus else None
    )


def of(evidence: Evidence) -> Throughput | None:
    """None without shapes, or without a window to time them by."""
    with_shapes = ((each, evidence.work_of(each)) for each in evidence.usable)
    summary, work = next(((each, work) for each, work in with_shapes if work), (None, None))
    if summary is None or work is None:
        return None
    log = next((each for each in evidence.logs if each.rank == summary.rank), None)
    if not summary.work and not _is_of_the_same_step(work, summary, log.log.trials if log else []):
        return None
    if (times := _times_as_large(work, summary, log)) != 1:
        if summary.device:  # A step's time there may be the host's, and says little of its work.
            return None
        scaled = [replace(each, flops=each.flops * times, bytes=each.bytes * times) for each in work.operators]
        work = replace(work, flops=work.flops * times, operators=scaled)
    facts, steps, devices = evidence.facts_of(summary.rank), max(1, summary.step_count), max(1, len(summary.devices))
    peak = peaks.of(facts.device) if summary.device else _peak_of_cores(evidence, summary)
    timed = (summary.device_operators if summary.device else summary.operators) or []
    known, least = {each.name: each for each in work.operators}, COSTLY_SHARE * sum(each.ms for each in timed)
    rates = [
        _rate(
            own,
            each.ms / steps,
            _format(own.name, own.format, summary, facts) if own.flops else own.format,
            None if _crosses_the_bus(own.name, each.ms / steps, summary) else peak,
        )
        for each in timed
        if each.ms > least and (own := known.get(each.name))
    ]
    matrix_ms = sum(each.ms for each in summary.kernels or summary.operators if is_matrix_work(each.name))
    counted_ms = sum(each.ms for each in timed if each.name in known and known[each.name].flops)
    flops = work.flops if work.flops and counted_ms >= LEAST_COUNTED * matrix_ms else None
    # Profiling stretches a window's steps, so the run's own are better where they are known.
    seconds = (
        evidence.budget and not (log and log.log.trials) and evidence.budget.step_time
    ) or summary.split.total / 1000
    number_format = next((each.format for each in rates if each.flops_per_s), work.format_of_most)
    most = peak.flops_per_s(number_format) if peak else None
    mfu = flops / seconds / most / devices if flops and most and summary.device else None
    return Throughput(
        rank=summary.rank,
        format=number_format,
        flops_per_step=flops,
        flops_per_s=flops and flops / seconds,
        bytes_per_s=sum(each.bytes_per_s * each.ms / 1000 for each in rates) / seconds,
        mfu=round(mfu, 4) if mfu and mfu < MOST_PLAUSIBLE else None,
        peak_flops_per_s=most if summary.device else None,
        peak_bytes_per_s=peak.gb_per_s * 1e9 if peak and peak.gb_per_s else None,
        operators=rates,
    )
