"""The optimizer's step is most of a step. What a change would save is not known."""

from typing import ClassVar

from .._measure import busy, owners, profile
from .._measure.evidence import Evidence
from .._measure.summary import Cost
from .._measure.window import Window
from .._probe import frames
from . import _kernels
from ._finding import Finding, all_ranks, cost_share, sampled_share

URGENCY = 3
OPTIMIZER_SHARE = 0.5
EXPLAINS = ("slow_kernel",)


class Measured(Cost):
    PART: ClassVar[str] = "host"  # `ms` is the time that a device waits for it.
    whole_ms: float
    name: str


def measure(window: Window) -> Measured | None:
    trace, steps = window.trace, owners.optimizer_steps(window.trace)
    if not len(steps):
        return None
    name, spans = owners.optimizer_name(trace), owners.optimizer_spans(trace)
    if not window.has_device:
        return Measured(0.0, window.per_step(lambda host: spans - host.communication), name)
    waiting = window.per_step(lambda device: device.host & spans)
    whole = waiting + _kernels.time_and_place(window, owners.optimizer_kernels(window))[0]
    # A smaller wait stays with host_bound, since this finding will not name it.
    return Measured(waiting * (whole >= OPTIMIZER_SHARE * window.step_ms), whole, name)


def _fix(evidence: Evidence, name: str) -> str:
    if "CPU" in name or "Offload" in name:
        return (
            "It runs on the CPU, while the device waits. Turn the offload off if memory allows, or accumulate "
            "gradients over more batches, or give it more cores with --cpus-per-task."
        )
    options = []
    if any(
        "embedding_dense_backward" in each.name
        for rank in evidence.usable[:1]
        for each in rank.operators + busy.operators(rank)
    ):
        options.append("for a large embedding table, use nn.Embedding(sparse=True) with torch.optim.SparseAdam")
    if evidence.facts.optimizer_mode != "fused":
        options.append("pass fused=True to Adam, AdamW or SGD")
    options.append("step less often, with a larger batch or by accumulating gradients")
    return "Make it cheaper: " + "; or ".join(options) + "."


def judge(evidence: Evidence) -> Finding | None:
    share, sections = cost_share(evidence, Measured, "whole_ms"), evidence.sections(Measured)
    if share is None and not evidence.facts.accelerator:
        share = sampled_share(evidence, frames.OPTIMIZER)
    if share is None or share < OPTIMIZER_SHARE:
        return None
    name = sections[0][1].name if sections else evidence.facts.optimizer
    on_host = (cost_share(evidence, Measured) or 0) > share / 2
    return Finding(
        cause="optimizer",
        ranks=all_ranks(evidence),
        title=f"The optimizer {name} takes {share:.0%} of a step",
        message=f"{name}.step goes over every parameter, however small the batch is."
        + " The device has no work meanwhile." * on_host,
        fix=_fix(evidence, name),
        where=profile.hottest(each for each in evidence.profile.steps if each.activity == frames.OPTIMIZER),
    )
