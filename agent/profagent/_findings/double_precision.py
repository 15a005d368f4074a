"""Work in fp64, which a NumPy array easily brings in."""

import numpy as np

from .._measure.evidence import Evidence
from .._measure.functions import hottest
from .._measure.window import Window
from .._traces.table import Kind
from . import _kernels
from ._finding import Finding, all_ranks, confidence, cost_share, in_every_step, in_model_share, of_step

DOUBLE_SHARE = 0.2
SPEED_UP = 2  # Half the bytes, and twice the numbers in a vector. Many GPUs gain far more.
EXPLAINS = ("unfused_pointwise",)
_FIX = (
    "If the work does not need 15 digits, use model.float(), and convert NumPy's arrays with "
    "torch.from_numpy(array).float()."
)


class Measured(_kernels.KernelCost):
    pass


def measure(window: Window) -> Measured | None:
    if not window.has_device:
        return None
    pointwise = window.trace.rows(Kind.KERNEL, named=r"^(?!.*\b(float|Half|BFloat16)\b).*at::native.*[<(]double\b")
    return Measured(*_kernels.time_and_place(window, np.union1d(_kernels.in_format(window, "fp64"), pointwise)))


def judge(evidence: Evidence) -> Finding | None:
    share, title = cost_share(evidence, Measured), "The model computes in fp64"
    if share is not None and share >= DOUBLE_SHARE:
        return in_every_step(
            evidence,
            share * (1 - 1 / SPEED_UP),
            cause="precision",
            title=title,
            message=f"Kernels on doubles take {of_step(evidence, share)}; the saving assumes that they become "
            "twice as fast.",
            fix=_FIX,
            where=evidence.mention("double") or hottest(evidence, by=Measured),
        )
    share = in_model_share(evidence)
    if evidence.on_device or evidence.facts.dtype != "float64" or share < DOUBLE_SHARE:
        return None
    return Finding(
        cause="precision",
        ranks=all_ranks(evidence),
        step_share=share * (1 - 1 / SPEED_UP),
        confidence=confidence(evidence),
        title=title,
        message=f"Its parameters are float64, and it takes {share:.0%} of a step; float32 is about twice as fast.",
        fix=_FIX,
        where=evidence.mention("double"),
    )
