"""Layers that do not learn compute the same features again in each epoch."""

from collections.abc import Iterator

from ..._breakdown.parts import Use
from ..._breakdown.tree import Breakdown
from ..._measure import loader_cost, throughput
from ..._measure.evidence import Evidence
from ..._probe import frames
from ..._records import places
from .. import batches, cheaper_batches
from ..advice import Advice

LEAST_SHARE = 0.5


def _frozen_share(evidence: Evidence) -> float:
    """Of the FLOPs. A backward pass computes at least as much as the layers through which it goes."""
    work = evidence.work_of(evidence.usable[0]) if throughput.of(evidence) else None
    if not work or not work.flops or work.backward_flops is None:
        return 0.0
    return 1 - 2 * work.backward_flops / work.flops


def _draws_anew(evidence: Evidence) -> bool:
    return cheaper_batches.is_random([each for each in evidence.profile.samples if each.activity != frames.IMPORT])


def advise(job: Breakdown) -> Iterator[Advice]:
    evidence, facts = job.evidence, job.evidence.facts
    if not (facts.trains and evidence.logs and facts.unlearned_parameters > facts.trained_parameters):
        return
    loader = loader_cost.for_steps(evidence)
    if not loader or loader.epochs < 2 or (share := _frozen_share(evidence)) < LEAST_SHARE or _draws_anew(evidence):
        return
    log = evidence.logs[0].log
    yield Advice(
        rule="frozen_layers",
        cause="recomputation",
        parts=job.without_optimizer(Use.WORK, Use.LAUNCHES, Use.SYSTEM, Use.LOADER),
        saves=share * (1 - 1 / loader.epochs),
        comes_first=True,
        title=f"Layers that do not learn run again in each of {loader.epochs} epochs",
        message=f"No gradient passes through at least {int(100 * share)}% of a step's FLOPs.",
        fix="Unless the inputs are changed at random, run those layers over the data once, in eval mode. Keep their "
        "outputs, and train on those.",
        where=places.of(log.model_made_at if batches.is_called_by_a_library(evidence) else log.model_called_at),
        has_a_line=False,
    )
