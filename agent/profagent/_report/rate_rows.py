"""FLOP/s and bytes/s against the device's limits, in words and rows."""

from .._measure import hardware, throughput
from .._measure.evidence import Evidence
from .._text import size
from .console import Table

MOST_ROWS = 12


def flops(per_second: float) -> str:
    if per_second >= 999.5e12:
        return f"{per_second / 1e15:.3g} PFLOP/s"
    return f"{per_second / 1e12:.3g} TFLOP/s" if per_second >= 1e12 else f"{per_second / 1e9:.3g} GFLOP/s"


def activity(evidence: Evidence) -> str:
    """What the GPUs' own counters say of the steps. Empty where they have none."""
    log = evidence.logs[0] if evidence.logs else None
    seen = hardware.activity(evidence.samples, log.first_step_at, log.last_step_at) if log else None
    parts = [("SMs", seen.sm), ("Tensor Cores", seen.tensor), ("memory", seen.dram)] if seen else []
    return ", ".join(f"{name} {share:.0%}" for name, share in parts if share is not None)


def brief(evidence: Evidence) -> str:
    """Empty without shapes."""
    rates = throughput.of(evidence)
    if rates is None or not rates.flops_per_s:
        return ""
    words = flops(rates.flops_per_s)
    if rates.mfu is not None:
        words += f", {rates.mfu:.{int(rates.mfu < 0.1)}%} of the {rates.format} peak (MFU)"
    top = rates.operators[0] if rates.operators else None
    return words + (
        f"; {top.name[:40]} is bound by {top.bound}, at {top.share_of_peak:.0%}" if top and top.bound else ""
    )


def tables(evidence: Evidence) -> list[Table]:
    rates = throughput.of(evidence)
    rows: list[list[object]] = [
        [
            each.name[:60],
            f"{each.ms:.3g}",
            flops(each.flops_per_s) if each.flops_per_s else "",
            f"{size(each.bytes_per_s)}/s",
            each.bound or "",
            "" if each.share_of_peak is None else f"{each.share_of_peak:.0%}",
        ]
        for each in (rates.operators[:MOST_ROWS] if rates else ())
    ]
    headers = ["operator", "ms a step>", "computes>", "moves>", "bound by", "of that limit>"]
    return [("Operators against the device's limits", headers, rows)] if rows else []
