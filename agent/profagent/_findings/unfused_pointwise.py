"""Chains of pointwise kernels, each of which reads and writes the whole tensor."""

import numpy as np

from .._measure import owners
from .._measure.evidence import Evidence
from .._measure.functions import hottest
from .._measure.window import Window
from .._traces.names import POINTWISE
from .._traces.table import Kind
from . import _kernels
from ._finding import Finding, cost_share, in_every_step, of_step

DEVICE_SHARE = 0.35
LEAST_CHAIN = 3
SPEED_UP = 3
EXPLAINS = ("slow_kernel",)


class Measured(_kernels.KernelCost):
    pass


def measure(window: Window) -> Measured | None:
    if not window.has_device:
        return None
    trace, kernels = window.trace, window.trace.rows(Kind.KERNEL)
    kernels = kernels[np.lexsort((trace.start[kernels], trace.lane[kernels]))]
    is_pointwise = trace.mask(Kind.KERNEL, named=POINTWISE)[kernels]
    chain = np.cumsum(~is_pointwise)[is_pointwise]
    rows = kernels[is_pointwise][np.bincount(chain)[chain] >= LEAST_CHAIN]
    if _kernels.time_and_place(window, rows)[0] >= DEVICE_SHARE * window.step_ms:  # The owners are costly to find.
        optimizer = owners.optimizer_kernels(window)
        rows = np.setdiff1d(
            rows, np.concatenate([optimizer, owners.math_attention(window), owners.attention_by_hand(window)])
        )
    return Measured(*_kernels.time_and_place(window, rows))


def judge(evidence: Evidence) -> Finding | None:
    share = cost_share(evidence, Measured)
    if share is None or share < DEVICE_SHARE:
        return None
    fix = "Fuse them: model = torch.compile(model)."
    if evidence.facts.compiled:
        fix = "They lie outside the compiled graphs. Run once with TORCH_LOGS=graph_breaks to see why."
    return in_every_step(
        evidence,
        share * (1 - 1 / SPEED_UP),
        cause="fusion",
        title="Chains of pointwise kernels are not fused",
        message=f"They take {of_step(evidence, share)}; the saving assumes that they become {SPEED_UP} times as fast.",
        fix=fix,
        where=hottest(evidence, by=Measured),
    )
