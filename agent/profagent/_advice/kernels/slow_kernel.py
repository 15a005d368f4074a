"""One kernel or operator that is no matrix work takes much of a step. What a change would save is not known."""

import re
from collections.abc import Iterator

from ..._breakdown.parts import Use
from ..._breakdown.tree import Breakdown
from ..._measure import busy, functions, profile
from ..._measure.evidence import Evidence
from ..._records.places import Place
from ..._traces.names import function_of, is_light_work, is_matrix_work
from ..advice import Advice
from ..words import of_step

STEP_SHARE = 0.4
NEARLY = 0.75

_FIXES = {
    r"indexing_backward|index_put": "This is the backward pass of x[index]. Use torch.gather, torch.index_select or "
    "nn.Embedding in its place.",
    r"\bcat\b|CatArray": "Keep the pieces in a list and join them once, or write them into a tensor made beforehand.",
    r"copy": "Look for .contiguous(), .clone() and changes of the number format that the step can do without.",
    r"sort|Sort|topk|unique": "Sort less: use torch.topk with a small k, or do it once, outside the loop.",
    r"svd|eig": "If only the largest values count, use a few steps of power iteration, or torch.svd_lowrank. Otherwise "
    "compute it less often.",
    r"linalg_|cholesky|triangular": "If the matrix stays the same, factorise it once, before the loop. For a symmetric "
    "positive one, Cholesky's method is the cheapest.",
    r"": "Call it on less data, or fuse it with torch.compile.",
}


def _line_that_holds_it(evidence: Evidence, share: float) -> Place | None:
    """On CPUs, where one line alone takes nearly as long as the operator does."""
    steps = evidence.profile.steady
    lines = [each for each in profile.by_line(steps) if profile.total(each) >= NEARLY * share * profile.total(steps)]
    return profile.place_of(lines[0]) if len(lines) == 1 and not evidence.has_device else None


def advise(job: Breakdown) -> Iterator[Advice]:
    evidence = job.evidence
    if not evidence.usable or job.share(Use.OTHER_WORK) < STEP_SHARE:
        return
    rank, operators = evidence.usable[0], busy.operators(evidence.usable[0])
    kernels = [each for each in rank.kernels[:1] if is_light_work(each.name)]
    calls = [each for each in operators[:1] if each.name.startswith("aten::") and not is_matrix_work(each.name)]
    top = max(kernels + calls, key=lambda each: each.ms, default=None)
    share = min(job.share(Use.OTHER_WORK), busy.step_share(rank, top, operators)) if top else 0.0
    # On CPUs, all that recording adds to a step may lie in one operator, as in the first to touch fresh memory.
    stretch = 1.0 if rank.device else max(1.0, evidence.distortion or 1.0)
    if top is None or 1 - (1 - share) * stretch < STEP_SHARE:
        return
    with_kernel = f", in the kernel {function_of(kernels[0].name)[:100]}" if kernels and top in calls else ""
    where = functions.hottest(evidence, by="device" if rank.device else "host") or _line_that_holds_it(evidence, share)
    fix = next(fix for pattern, fix in _FIXES.items() if re.search(pattern, top.name + with_kernel))
    yield Advice(
        rule="slow_kernel",
        cause="compute",
        parts=job.leaves(Use.OTHER_WORK),
        saves=None,
        least=STEP_SHARE / 2,
        title=f"{function_of(top.name)[:100]} takes {share:.0%} of a step",
        message=f"It takes {of_step(job, share)}{with_kernel}, and is no matrix product, convolution or attention.",
        fix=fix if where else f"{fix} To see the line that calls it, run with profile:torch,stack.",
        where=where,
        has_a_line=False,
    )
