"""Work that the stack samples show the model to do in a slow way, or twice."""

import re
from collections.abc import Callable, Iterator

from ..._breakdown.code import MODEL_ACTIVITIES
from ..._breakdown.parts import Use, total
from ..._breakdown.tree import Breakdown
from ..._measure import profile
from ..._measure.profile import Sample
from ..._probe import frames
from .. import knobs
from ..advice import LARGE_SHARE, Advice

SPARE_MEMORY = 0.5  # Of the device's. With more in use, the job may need its checkpointing.
CELL_SPEED_UP, ACTIVATION_SPEED_UP = 4, 3
_CELL = re.compile(r"(RNN|LSTM|GRU)Cell\.forward")
_ACTIVATION = re.compile(r"(?i)^(\w*\.)?\w*(gelu|swish|silu|mish)\w*(\.forward)?$")


def _in_forward(job: Breakdown, is_wanted: Callable[[Sample], bool]) -> tuple[list[Sample], float]:
    """Those of the forward pass's samples, and their share of it. The backward pass is taken to be divided alike."""
    forward = [each for each in job.evidence.profile.steps if each.activity == frames.MODEL]
    wanted = list(filter(is_wanted, forward))
    return wanted, profile.total(wanted) / (profile.total(forward) or 1)


def _is_checkpointed(sample: Sample) -> bool:
    return any(frames.in_library(frame[0]) == "torch/utils/checkpoint.py" for frame in sample.stack)


def _recomputation(job: Breakdown) -> Iterator[Advice]:
    evidence, facts = job.evidence, job.evidence.facts
    inside, share = _in_forward(job, _is_checkpointed)
    if not inside or not facts.trains or facts.peak_device_bytes > SPARE_MEMORY * facts.device_bytes:
        return
    used = (
        f" Tensors peak at {facts.peak_device_bytes / facts.device_bytes:.0%} of the device's memory."
        if facts.device_bytes
        else ""
    )
    fix = "call the layers directly, without checkpoint()"
    if knobs.is_under_the_trainer(evidence):
        fix = knobs.for_the_trainer(evidence, "gradient_checkpointing", False)
    parts = job.without_optimizer(Use.WORK, Use.LAUNCHES, Use.SYSTEM)
    # A backward pass computes at least as much as a forward pass. But it runs no Python, so it launches for less.
    saved = sum(each.seconds * share / (share + (1 if each.use == Use.LAUNCHES else 2)) for each in parts)
    yield Advice(
        rule="recomputation",
        cause="recomputation",
        parts=parts,
        saves=saved / (total(parts) or 1),
        least=LARGE_SHARE,
        comes_first=True,
        title="Activation checkpointing runs the forward pass twice",
        message=f"It covers {share:.0%} of the model, and trades that time for memory.{used}",
        fix=f"If the job then still fits, {fix}.",
        where=None if knobs.is_under_the_trainer(evidence) else evidence.mention("recomputation"),
        has_a_line=False,
    )


def _runs_in(pattern: re.Pattern[str]) -> Callable[[Sample], bool]:
    return lambda sample: any(pattern.search(frame[2]) for frame in sample.stack[:1])


def _is_activation_by_hand(sample: Sample) -> bool:
    return _runs_in(_ACTIVATION)(sample) and not (frames.in_library(sample.stack[0][0]) or "").startswith("torch/")


def advise(job: Breakdown) -> Iterator[Advice]:
    if not any(each.activity in MODEL_ACTIVITIES for each in job.evidence.profile.steps):
        return
    yield from _recomputation(job)
    work = job.without_optimizer(Use.WORK, Use.LAUNCHES, Use.SYSTEM)
    cells, share = _in_forward(job, lambda each: any(_CELL.search(frame[2]) for frame in each.stack[:2]))
    if cells:
        yield Advice(
            rule="recurrent_cells",
            cause="host",
            parts=work,
            saves=share * (1 - 1 / CELL_SPEED_UP),
            least=2 * LARGE_SHARE,
            comes_first=True,
            title="A Python loop calls a recurrent cell for each position",
            message=f"The cell is {share:.0%} of the forward pass; the saving assumes a layer that is "
            f"{CELL_SPEED_UP} times as fast.",
            fix="Give the whole sequence to nn.LSTM, nn.GRU or nn.RNN. That works wherever an input does not depend on "
            "the output before it.",
            where=profile.hottest(cells),
        )
    by_hand, share = _in_forward(job, _is_activation_by_hand)
    pointwise = job.leaves(Use.OTHER_WORK, Use.POINTWISE)
    if by_hand and not job.evidence.has_device and job.share_of(pointwise):
        yield Advice(
            rule="activation_by_hand",
            cause="fusion",
            parts=pointwise,
            saves=min(1.0, share * job.share_of(work) / job.share_of(pointwise)) * (1 - 1 / ACTIVATION_SPEED_UP),
            least=LARGE_SHARE,
            title="An activation is computed in several passes",
            message=f"{by_hand[0].stack[0][2]} is {share:.0%} of the forward pass.",
            fix="Use torch's own: F.gelu(x, approximate='tanh'), F.silu or F.mish. In a configuration of transformers, "
            "the first is named gelu_pytorch_tanh.",
            where=profile.hottest(by_hand),
        )
