"""scaled_dot_product_attention falls back to its math backend, which stores every score, in fp32."""

from .._measure import owners
from .._measure.evidence import Evidence
from .._measure.functions import hottest
from .._measure.window import Window
from . import _kernels
from ._finding import NOTABLE_SHARE, Finding, cost_share, in_every_step, of_step

CPU_SHARE = 0.3
DEVICE_SPEED_UP, CPU_SPEED_UP = 4, 2


class Measured(_kernels.KernelCost):
    pass


def measure(window: Window) -> Measured:
    return Measured(*_kernels.time_and_place(window, owners.math_attention(window)))


def judge(evidence: Evidence) -> Finding | None:
    share = cost_share(evidence, Measured)
    if share is None or share < (NOTABLE_SHARE if evidence.on_device else CPU_SHARE):
        return None
    speed_up = DEVICE_SPEED_UP if evidence.on_device else CPU_SPEED_UP
    usual = (
        "inputs that are not 4-D, an odd head size, a mask with gradients" if evidence.on_device else "dropout_p > 0"
    )
    return in_every_step(
        evidence,
        share * (1 - 1 / speed_up),
        cause="attention",
        title="Attention falls back to the math backend",
        message=f"It takes {of_step(evidence, share)}; the saving assumes a fused kernel {speed_up} times as fast.",
        fix="Call it once under torch.nn.attention.sdpa_kernel(SDPBackend.FLASH_ATTENTION), which says why the fused "
        f"kernel is refused: often {usual}, or a backend that was turned off.",
        where=hottest(evidence, by=Measured) or evidence.mention("attention"),
    )
