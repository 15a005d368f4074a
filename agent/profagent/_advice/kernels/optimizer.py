"""The optimizer takes much of a step, or the device waits for its host code."""

from collections.abc import Iterator

from ..._breakdown.parts import Use
from ..._breakdown.tree import Breakdown
from ..._measure import busy, profile
from ..._measure.evidence import Evidence
from ..._probe import frames
from ..._records import places
from ..._records.finding import PASTE
from .. import knobs, options
from ..advice import LARGE_SHARE, SMALL_SHARE, Advice
from ..words import library_line, of_step

MOST_OF_A_STEP = 0.5
SPEED_UP = 3  # Adam's passes read or write a tensor some twenty times. Fused, it reads four and writes three.
_CAN_FUSE = ("Adam", "AdamW", "SGD")


def _fusing(evidence: Evidence, name: str) -> str:
    if name == "AdamW" and knobs.is_under_the_trainer(evidence):
        return knobs.sentence(knobs.for_the_trainer(evidence, "optim", "adamw_torch_fused"))
    if name in _CAN_FUSE and evidence.facts.optimizer == name and not evidence.facts.optimizer_mode:
        return f"This {name} is not torch's. Use torch.optim.{name}, with fused=True unless the weights are complex."
    if name in _CAN_FUSE:
        fix = f"Pass fused=True to torch.optim.{name}."
        made_at = evidence.logs[0].log.optimizer_made_at if evidence.logs else []
        if maker := library_line(made_at):
            if found := options.on(evidence, "optimizer", made_at):
                fix = f"Add 'fused': True to {found[0].name}, an argument of {found[0].owner}, beside its defaults. Or "
                return fix + PASTE + knobs.forcing(f"torch.optim.{name}", "fused=True")
            fix += knobs.past_a_library(maker, f"torch.optim.{name}", "fused=True")
        return fix
    return "Compile its step: step = torch.compile(optimizer.step)."


def _has_dense_embeddings(evidence: Evidence) -> bool:
    operators = (each.name for rank in evidence.usable[:1] for each in rank.operators + busy.operators(rank))
    return any("embedding_dense_backward" in each for each in operators)


def _cheaper(evidence: Evidence, name: str) -> str:
    if "CPU" in name or "Offload" in name:
        return (
            "It runs on the CPU, while the device waits. Turn the offload off if memory allows, or accumulate "
            "gradients over more batches, or give it more cores."
        )
    ways = []
    if _has_dense_embeddings(evidence):
        ways.append(
            "for a large embedding table, use nn.Embedding(sparse=True), and give it a torch.optim.SparseAdam of its "
            "own, without weight_decay"
        )
    if evidence.facts.optimizer_mode != "fused":
        ways.append("pass fused=True to Adam, AdamW or SGD")
    ways.append("step less often, with a larger batch or by accumulating gradients")
    return "Make it cheaper: " + "; or ".join(ways) + "."


def _remapping_share(job: Breakdown) -> float:
    """Of a step: the system time that passes in the optimizer."""
    samples = [each for each in job.evidence.profile.steps if each.is_remapping]
    own = profile.total(each for each in samples if each.activity == frames.OPTIMIZER)
    return job.share(Use.SYSTEM) * own / profile.total(samples) if own else 0.0


def advise(job: Breakdown) -> Iterator[Advice]:
    evidence, parts = job.evidence, job.leaves(Use.OPTIMIZER, Use.UNFUSED_OPTIMIZER, Use.OPTIMIZER_WAIT)
    if not parts:
        return
    name, share = next((each.detail for each in parts if each.detail), evidence.facts.optimizer), job.share_of(parts)
    subject, waits = f"The optimizer {name}".strip(), job.leaves(Use.OPTIMIZER_WAIT)
    made_at = places.of(evidence.logs[0].log.optimizer_made_at) if evidence.logs else None
    advice = Advice(
        rule="slow_optimizer",
        cause="optimizer",
        parts=parts,
        saves=None,
        least=LARGE_SHARE,
        comes_first=True,
        title=f"{subject} takes {share:.0%} of a step",
        message="Its step goes over every parameter, however small the batch is.",
        fix=_cheaper(evidence, name),
        where=made_at,
    )
    is_fused = evidence.facts.optimizer_mode == "fused"
    unfused, remapping = job.leaves(Use.UNFUSED_OPTIMIZER), 0.0
    if not evidence.has_device and name in ("Adam", "AdamW") and not is_fused:
        advice.least = SMALL_SHARE  # It is one argument, and changes no result.
        if remapping := _remapping_share(job):  # Its temporaries are as large as the weights. Fused, it has none.
            advice.parts, share = parts + job.leaves(Use.SYSTEM), share + remapping
            advice.title = f"{subject} takes {share:.0%} of a step"
        if share >= MOST_OF_A_STEP and _has_dense_embeddings(evidence):  # Sparse gradients can save nearly all.
            advice.saves = share / job.share_of(advice.parts)
            advice.usually_saves = advice.saves * (1 - 1 / SPEED_UP)
        else:
            unfused = parts
    takes = job.share_of(unfused + waits) + remapping
    if unfused and not is_fused and (saved := takes - job.share_of(unfused) / SPEED_UP) >= advice.least:
        advice.rule, advice.title = "unfused_optimizer", f"{subject} is not fused"
        advice.parts = unfused + waits + job.leaves(Use.SYSTEM) * bool(remapping)
        advice.saves = saved / job.share_of(advice.parts)
        advice.message = (
            f"It takes {of_step(job, takes)}; the saving assumes that its kernels become {SPEED_UP} times as fast."
        )
        advice.fix = _fusing(evidence, name)
    elif waits and (share < MOST_OF_A_STEP or job.share_of(waits) > share / 2):
        advice.parts, advice.saves = waits, 1.0
        if name in _CAN_FUSE and not is_fused and not _has_dense_embeddings(evidence):
            advice.fix = _fusing(evidence, name)
        advice.message += f" The device waits for its host code for {of_step(job, job.share_of(waits))}."
    elif share < MOST_OF_A_STEP:
        return
    if not all(each.is_sure for each in advice.parts):
        advice.saves = None
    yield advice
