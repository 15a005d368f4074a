"""Attention that is written as two products and a softmax, which stores every score."""

from .._measure import owners
from .._measure.evidence import Evidence
from .._measure.functions import hottest
from .._measure.window import Window
from . import _kernels
from ._finding import Finding, cost_share, in_every_step, of_step

DEVICE_SHARE, CPU_SHARE = 0.15, 0.35
DEVICE_SPEED_UP, CPU_SPEED_UP = 4, 2.5


class Measured(_kernels.KernelCost):
    pass


def measure(window: Window) -> Measured:
    return Measured(*_kernels.time_and_place(window, owners.attention_by_hand(window)))


def judge(evidence: Evidence) -> Finding | None:
    share = cost_share(evidence, Measured)
    if share is None or share < (DEVICE_SHARE if evidence.on_device else CPU_SHARE):
        return None
    speed_up = DEVICE_SPEED_UP if evidence.on_device else CPU_SPEED_UP
    return in_every_step(
        evidence,
        share * (1 - 1 / speed_up),
        cause="attention",
        title="Attention is written by hand",
        message=f"Its products, masks and softmax take {of_step(evidence, share)}; the saving assumes a fused kernel "
        f"{speed_up} times as fast.",
        fix="Use torch.nn.functional.scaled_dot_product_attention(q, k, v), with is_causal=True for a causal mask. In "
        "transformers, set attn_implementation='sdpa'.",
        where=evidence.mention("softmax") or hottest(evidence, by=Measured),
    )
