"""Matrix products and convolutions in fp32, which a narrower format would speed up."""

import numpy as np

from .._measure.division import Division
from .._measure.evidence import Evidence
from .._measure.functions import hottest
from .._measure.intervals import Spans
from .._measure.places import Place
from .._measure.summary import Cost
from .._measure.window import Window
from .._traces.names import matrix_precision
from .._traces.table import Kind
from ._finding import Finding, cost_share, in_every_step, of_step

FP32_SHARE = 0.2
TENSOR_CORE_SPEED_UP = 3


class Measured(Cost):
    where: Place | None = None


def measure(window: Window) -> Measured | None:
    if not window.has_device:
        return None
    trace = window.trace
    labels = zip(trace.kinds, trace.names, strict=True)
    is_fp32 = np.array([kind == Kind.KERNEL and matrix_precision(name) == "fp32" for kind, name in labels])

    def fp32_kernels(device: Division) -> Spans:
        rows = device.rows(Kind.KERNEL)
        return Spans.of(trace, rows[is_fp32[trace.label[rows]]])

    where = window.callers.maker_of(np.flatnonzero(is_fp32[trace.label])) if window.callers else None
    return Measured(window.per_step(fp32_kernels), where)


def judge(evidence: Evidence) -> Finding | None:
    share, major = cost_share(evidence, Measured), evidence.facts.compute_major
    if share is None or share < FP32_SHARE or 0 < major < 7:  # Tensor Cores came with compute capability 7.
        return None
    if major >= 8:
        fix = "Run the forward pass under torch.autocast('cuda', torch.bfloat16), or keep fp32 and call "
        fix += "torch.set_float32_matmul_precision('high')."
    else:
        fix = "Run the forward pass under torch.autocast('cuda', torch.float16), with a GradScaler."
    return in_every_step(
        evidence,
        share * (1 - 1 / TENSOR_CORE_SPEED_UP),
        cause="precision",
        title="Matrix kernels run in fp32, without Tensor Cores",
        message=f"They take {of_step(evidence, share)} on the {evidence.facts.device or 'GPU'}; "
        f"the saving assumes that they become {TENSOR_CORE_SPEED_UP} times as fast.",
        fix=fix,
        where=hottest(evidence, by=Measured),
    )
