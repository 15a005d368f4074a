"""A Gaudi's tensor cores (TPCs) work while its matrix engines (MMEs) idle."""

from .._measure.evidence import Evidence
from ._finding import Finding, in_every_step, typical

URGENCY = 1
MME_SHARE = 0.3
TPC_SHARE = 0.5


def judge(evidence: Evidence) -> Finding | None:
    ranks = [each for each in evidence.usable if each.engines]
    mme = typical(ranks, lambda each: each.engines.get("MME", 0))
    tpc = typical(ranks, lambda each: each.engines.get("TPC", 0))
    if mme >= MME_SHARE or tpc < TPC_SHARE:
        return None
    return in_every_step(
        evidence,
        None,
        cause="precision",
        title="The Gaudi's matrix engines are mostly idle",
        message=f"The MMEs work {mme:.0%} of the time, and the TPCs {tpc:.0%}.",
        fix="Run the forward pass under torch.autocast('hpu', torch.bfloat16), and use a larger batch.",
    )
