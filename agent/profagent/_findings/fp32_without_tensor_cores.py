"""Matrix products, convolutions and attention in fp32, which a narrower format would speed up."""

import numpy as np

from .._measure import hardware, owners
from .._measure.evidence import Evidence
from .._measure.functions import hottest
from .._measure.window import Window
from . import _kernels
from ._finding import Finding, all_ranks, cost_share, in_every_step, of_step

FP32_SHARE = 0.2
BUSY_SHARE = 0.5  # Without a trace, the settings alone count only for a GPU that is this busy.
TENSOR_CORE_SPEED_UP = 3
_TF32 = "torch.set_float32_matmul_precision('high')"


class Measured(_kernels.KernelCost):
    pass


def measure(window: Window) -> Measured | None:
    if not window.has_device:
        return None
    # The math backend of attention multiplies in fp32 whatever it is given, and has a finding of its own.
    rows = np.setdiff1d(_kernels.in_format(window, "fp32"), owners.math_attention(window))
    return Measured(*_kernels.time_and_place(window, rows))


def _fix(evidence: Evidence) -> str:
    has_tf32 = evidence.facts.compute_major >= 8
    if narrow := _kernels.narrow_format(evidence):
        fix = f"The rest of the model runs in {narrow} already. Find what keeps these in fp32, such as .float()"
        return fix + (f", or call {_TF32}." if has_tf32 else ".")
    if has_tf32:
        tf32 = "" if evidence.facts.tf32_products else f", or keep fp32 and call {_TF32}"
        return f"Run the forward pass under torch.autocast('cuda', torch.bfloat16){tf32}."
    if not evidence.facts.compute_major:
        return "Run the forward pass under torch.autocast('cuda', torch.bfloat16); on a V100 or T4, torch.float16."
    return "Run the forward pass under torch.autocast('cuda', torch.float16), with a GradScaler."


def _from_settings(evidence: Evidence) -> Finding | None:
    facts, busy = evidence.facts, hardware.mean_gpu_use(evidence.samples)
    if (facts.model_device, facts.dtype, facts.autocast) != ("cuda", "float32", "off") or (busy or 0) < BUSY_SHARE:
        return None
    return Finding(
        cause="precision",
        ranks=all_ranks(evidence),
        confidence="low",
        title="The model runs in fp32",
        message=f"The GPU is {busy:.0%} busy, its parameters are float32, and autocast is off.",
        fix=_fix(evidence),
    )


def judge(evidence: Evidence) -> Finding | None:
    share = cost_share(evidence, Measured)
    if 0 < evidence.facts.compute_major < 7:  # Tensor Cores came with compute capability 7.
        return None
    if share is None or share < FP32_SHARE:
        return None if evidence.on_device else _from_settings(evidence)
    return in_every_step(
        evidence,
        share * (1 - 1 / TENSOR_CORE_SPEED_UP),
        cause="precision",
        title="Matrix kernels run in fp32, without Tensor Cores",
        message=f"They take {of_step(evidence, share)} on the {evidence.facts.device or 'GPU'}; "
        f"the saving assumes that they become {TENSOR_CORE_SPEED_UP} times as fast.",
        fix=_fix(evidence),
        where=hottest(evidence, by=Measured),
    )
