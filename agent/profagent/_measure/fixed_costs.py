"""Divides a step into what grows with its input, and what any call costs: starting operators and reading weights."""

import re

from . import throughput
from .evidence import Evidence

LARGE_CALL_BYTES, LARGE_CALL_MS = 1e6, 0.25  # A smaller call's time goes mostly to starting it.
# From here on, a device's product is bound by compute. A CPU first packs the weights, which here takes half its time.
FLOPS_PER_BYTE = {"cpu": 16.0, "device": 150.0}


def needed_share(evidence: Evidence) -> float | None:
    """Of a step: what the operators would take even in a large batch. None without shapes."""
    if not (rates := throughput.of(evidence)):
        return None
    work = evidence.work_of(evidence.usable[0])
    # A batch shares a layer's weights, but most of its bytes may be activations.
    operators = {each.name: each for each in (work.operators if work else ())}
    per_filter_byte = {name: each.flops / each.filter_bytes for name, each in operators.items() if each.filter_bytes}
    if "aten::addmm" in per_filter_byte:
        layers, plain = operators["aten::addmm"], operators.get("aten::mm")
        if layers.bytes < layers.calls * LARGE_CALL_BYTES:
            del per_filter_byte[layers.name]
        elif plain and plain.flops <= 2.01 * layers.flops:  # No more than their backward pass.
            per_filter_byte[plain.name] = per_filter_byte[layers.name]

    def needed(rate: throughput.OperatorRate) -> float:
        if rate.flops_per_s and not re.search("bmm|attention", rate.name):  # Only these read weights.
            if evidence.on_device:
                return min(1.0, rate.flops_per_byte / FLOPS_PER_BYTE["device"])
            intensity = per_filter_byte.get(rate.name, rate.flops_per_byte)
            return intensity / (intensity + FLOPS_PER_BYTE["cpu"])
        return min(1.0, rate.bytes_per_call / LARGE_CALL_BYTES)

    rank, rated = evidence.usable[0], {each.name for each in rates.operators}
    # Shapes do not say how much an operator such as scatter moves. On CPUs, the length of its calls does.
    others = [each for each in rank.operators if each.name.startswith("aten::") and each.name not in rated]
    unrated = sum(each.ms * min(1.0, each.ms / (each.calls or 1) / LARGE_CALL_MS) for each in others if not rank.device)
    ms = sum(each.ms * needed(each) for each in rates.operators) + unrated / max(1, rank.step_count)
    return min(1.0, ms / rank.split.total)
