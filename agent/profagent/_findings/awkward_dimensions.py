"""A matrix product's sizes are not aligned, so cuBLAS takes a slow kernel."""

from .._measure.evidence import Evidence
from .._measure.functions import hottest
from .._measure.window import Window
from .._traces.table import Kind
from . import _kernels
from ._finding import Finding, cost_share, in_every_step, of_step

UNALIGNED_SHARE = 0.15
SPEED_UP = 3
ROUND_TO = 64
# A kernel without Tensor Cores has `align1` in its name whatever the sizes are.
_UNALIGNED = r"(tensorop|wmma)(?!_d).*_align[12](?!\d)"


class Measured(_kernels.KernelCost):
    pass


def measure(window: Window) -> Measured | None:
    if not window.has_device:
        return None
    return Measured(*_kernels.time_and_place(window, window.trace.rows(Kind.KERNEL, named=_UNALIGNED)))


def judge(evidence: Evidence) -> Finding | None:
    share = cost_share(evidence, Measured)
    if share is None or share < UNALIGNED_SHARE:
        return None
    works = [*(each.work for each in evidence.usable), *evidence.work.values()]
    size = next((work.odd_size for work in works if work and work.odd_size), 0)
    fix = f"Round the layers' sizes up to multiples of {ROUND_TO}, the vocabulary's first."
    return in_every_step(
        evidence,
        share * (1 - 1 / SPEED_UP),
        cause="dimensions",
        title="Matrix products have sizes that are no multiples of 8",
        message=f"Their unaligned kernels take {of_step(evidence, share)}; the saving assumes that they become "
        f"{SPEED_UP} times as fast.",
        fix=f"Pad the size {size} to {-(-size // ROUND_TO) * ROUND_TO}." if size else fix,
        where=hottest(evidence, by=Measured),
    )
