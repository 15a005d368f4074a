"""The optimizer goes over its tensors once for each of its formula's terms."""

import numpy as np

from .._measure import owners
from .._measure.evidence import Evidence
from .._measure.window import Window
from .._traces.table import Kind
from . import _kernels
from ._finding import Finding, cost_share, in_every_step, of_step

OPTIMIZER_SHARE = 0.15
SPEED_UP = 2.5  # Adam's nine passes become one, which still reads four tensors and writes three.
EXPLAINS = ("slow_optimizer",)


class Measured(_kernels.KernelCost):
    name: str = ""


def measure(window: Window) -> Measured | None:
    trace, steps = window.trace, owners.optimizer_steps(window.trace)
    if not window.has_device or not len(steps):
        return None
    unfused = trace.rows(
        Kind.KERNEL, named=r"^(?!.*(Fused|AdamFunctor|LAMB))(?=.*(multi_tensor_apply|elementwise_kernel))"
    )
    rows = np.intersect1d(owners.optimizer_kernels(window), unfused)
    return Measured(*_kernels.time_and_place(window, rows), owners.optimizer_name(trace))


def judge(evidence: Evidence) -> Finding | None:
    share = cost_share(evidence, Measured)
    if share is None or share < OPTIMIZER_SHARE or evidence.facts.optimizer_mode == "fused":
        return None
    name = evidence.sections(Measured)[0][1].name
    fix = "Compile its step: step = torch.compile(optimizer.step)."
    if name in ("Adam", "AdamW", "SGD"):
        fix = f"Pass fused=True to torch.optim.{name}."
    return in_every_step(
        evidence,
        share * (1 - 1 / SPEED_UP),
        cause="optimizer",
        title=f"The optimizer {name} is not fused",
        message=f"Its kernels take {of_step(evidence, share)}; the saving assumes that they become {SPEED_UP} "
        "times as fast.",
        fix=fix,
        where=evidence.mention("optimizer"),
    )
