"""The job has a GPU, and its model is on the CPU."""

from .._measure.evidence import Evidence
from ._finding import Finding, all_ranks, in_model_share

URGENCY = 3
MODEL_SHARE = 0.3
SPEED_UP = 10
EXPLAINS = ("unused_gpus", "slow_optimizer", "slow_kernel", "too_many_threads", "double_precision")


def judge(evidence: Evidence) -> Finding | None:
    facts = evidence.facts
    if not (evidence.gpus or facts.gpu_at_hand) or evidence.on_device or not evidence.logs:
        return None
    share = in_model_share(evidence)
    if any(log.facts.model_device != "cpu" for log in evidence.logs) or share < MODEL_SHARE:
        return None
    fix = "Move the model and each batch there, with .to('cuda'). Or ask for no GPU."
    if "+cpu" in facts.torch:
        fix = f"This torch, {facts.torch}, was built without GPU support: install one that has it. " + fix
    return Finding(
        cause="allocation",
        ranks=all_ranks(evidence),
        step_share=share * (1 - 1 / SPEED_UP),
        title="The model runs on the CPU, although the job has a GPU",
        message=f"It takes {share:.0%} of a step there; the saving assumes a GPU {SPEED_UP} times as fast.",
        fix=fix,
    )
