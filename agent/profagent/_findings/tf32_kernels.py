"""Matrix kernels in TF32, as cuDNN's convolutions are by default. bf16 has twice their peak, and half their bytes."""

import numpy as np

from .._measure import owners
from .._measure.evidence import Evidence
from .._measure.functions import hottest
from .._measure.window import Window
from .._traces.table import Kind
from . import _kernels
from ._finding import Finding, cost_share, in_every_step, of_step

TF32_SHARE = 0.25
SPEED_UP = 2


class Measured(_kernels.KernelCost):
    with_followers_ms: float = 0.0  # With the normalisations and activations, whose tensors autocast narrows too.


def measure(window: Window) -> Measured | None:
    if not window.has_device:
        return None
    rows = np.setdiff1d(_kernels.in_format(window, "tf32"), owners.math_attention(window))
    followers = window.trace.rows(Kind.KERNEL, named=r"bn_[bf]w|batch_norm|clamp|threshold|Gelu") if len(rows) else rows
    return Measured(
        *_kernels.time_and_place(window, rows), _kernels.time_and_place(window, np.union1d(rows, followers))[0]
    )


def judge(evidence: Evidence) -> Finding | None:
    share = cost_share(evidence, Measured)
    if share is None or share < TF32_SHARE:
        return None
    fix = "Run the forward pass under torch.autocast('cuda', torch.bfloat16)."
    if narrow := _kernels.narrow_format(evidence):
        fix = f"The rest of the model runs in {narrow} already. Find what keeps these in fp32, such as .float()."
    narrowed = share if narrow else cost_share(evidence, Measured, "with_followers_ms") or share
    return in_every_step(
        evidence,
        narrowed * (1 - 1 / SPEED_UP),
        cause="precision",
        title="Matrix kernels run in TF32, at half the speed of bf16",
        message=f"They take {of_step(evidence, share)}; the saving assumes that they become twice as fast.",
        fix=fix,
        where=hottest(evidence, by=Measured),
    )
