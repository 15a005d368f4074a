"""Convolutions convert their tensors to channels-last, and back."""

from .._measure.evidence import Evidence
from .._measure.functions import hottest
from .._measure.window import Window
from .._traces.table import Kind
from . import _kernels
from ._finding import NOTABLE_SHARE, Finding, cost_share, in_every_step, of_step

_CONVERSIONS = r"nchwToNhwc|nhwcToNchw|^batched_transpose_|transpose_(NCHW2CNHW|CNHW2NCHW)"


class Measured(_kernels.KernelCost):
    pass


def measure(window: Window) -> Measured | None:
    if not window.has_device:
        return None
    return Measured(*_kernels.time_and_place(window, window.trace.rows(Kind.KERNEL, named=_CONVERSIONS)))


def judge(evidence: Evidence) -> Finding | None:
    share = cost_share(evidence, Measured)
    if share is None or share < NOTABLE_SHARE:
        return None
    return in_every_step(
        evidence,
        share,
        cause="layout",
        title="Convolutions convert the layout of their tensors",
        message=f"Converting between NCHW and NHWC takes {of_step(evidence, share)}.",
        fix="Call .to(memory_format=torch.channels_last) on the model, and on each batch.",
        where=hottest(evidence, by=Measured),
    )
