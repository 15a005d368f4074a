"""A step works on a large tensor that the same result can do without."""

from collections.abc import Iterator
from typing import NamedTuple

from ..._breakdown.parts import Use
from ..._breakdown.tree import Breakdown
from ..._measure import busy, profile
from ..._measure.oversized import LEAST_EXCESS
from ..advice import LARGE_SHARE, Advice
from ..words import line_that_spells, of_step


class _Cause(NamedTuple):
    title: str
    fix: str
    mention: str


# fmt: off
_CAUSES = {
    "dropped": _Cause("Most of a product of {} is computed and never used",
        "Take the part first, and then multiply: head(h[:, -1]) for head(h)[:, -1], or (a * b).sum(1) for the diagonal "
        "of a @ b.T. A transformers model has logits_to_keep=1.", "part"),
    "factor": _Cause("A product of {} is made only to be multiplied again",
        "Multiply in the other order: a @ (b @ x) for a @ b @ x.", "chain"),
    "merged": _Cause("A low-rank update of {} is built in full",
        "Apply its factors in turn: F.linear(x, w) + F.linear(F.linear(x, a), b) for F.linear(x, w + b @ a).",
        "merged"),
    "distances": _Cause("Differences of all pairs fill a tensor of {}",
        "Use torch.cdist(a, b), and square it if you need that. It gives the distances without this tensor.", "pairs"),
    "products": _Cause("Products of all pairs fill a tensor of {}",
        "Multiply and sum in one call, with torch.einsum or a @ b.T.", "pairs"),
    "one_hot": _Cause("One-hot rows of {} are multiplied in full",
        "Look the rows up: nn.Embedding in place of the Linear, or F.embedding(indices, weight.T).", "one_hot"),
    "diagonal": _Cause("A diagonal matrix of {} is multiplied in full",
        "Scale the rows: w[:, None] * x for torch.diag(w) @ x. For x @ torch.diag(w), write x * w.", "diagonal"),
    "sparse": _Cause("A matrix of {} is multiplied in full, though it is nearly all zeros",
        "Convert it once, before the loop: matrix = matrix.to_sparse(). Then matrix @ x stays as it is.", ""),
    "embedding": _Cause("Each step updates all of an embedding table of {}, though it uses few rows",
        "Pass sparse=True to nn.Embedding. The table must then have no weight_decay.", "embedding"),
}
# fmt: on
_TAKE_SPARSE_GRADIENTS = ("SGD", "Adagrad")


def advise(job: Breakdown) -> Iterator[Advice]:
    evidence, parts = job.evidence, job.leaves(Use.WORK, Use.SYSTEM)
    work = evidence.work_of(evidence.usable[0]) if evidence.usable and job.share_of(parts) else None
    for name, cause in _CAUSES.items():
        found = [each for each in (work.oversized if work else ()) if each.cause == name]
        found = [each for each in found if name != "sparse" or each.shape[0] == evidence.facts.sparse_side]
        if not found or (name == "embedding" and evidence.facts.optimizer not in _TAKE_SPARSE_GRADIENTS):
            continue
        table = busy.operators(evidence.usable[0])
        ms = sum(each.ms * min(1.0, sum(one.shares.get(each.name, 0.0) for one in found)) for each in table)
        of_work = ms / (sum(each.ms for each in table) or 1)
        where = evidence.mention(cause.mention, if_alone=name != "embedding")
        if not where and name in ("factor", "merged") and not evidence.has_device:  # It may span several lines.
            where = profile.hottest(line_that_spells(evidence, evidence.profile.steady, r"@|matmul\(|\bb?mm\("))
        yield Advice(
            rule="oversized_tensor",
            cause=name,
            parts=parts,
            saves=of_work,
            usually_saves=of_work * (1 - 1 / LEAST_EXCESS),
            least=LARGE_SHARE,
            comes_first=True,
            title=cause.title.format(" x ".join(f"{side:,}" for side in found[0].shape)),
            message=f"The operators that make it or use it take {of_step(job, of_work * job.share_of(parts))}.",
            fix=cause.fix,
            where=where,
            has_a_line=not cause.mention,
        )
