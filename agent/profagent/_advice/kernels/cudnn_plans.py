"""cuDNN's attention compiles a kernel for each new shape."""

from collections.abc import Iterator

from ..._breakdown.parts import Use
from ..._breakdown.tree import Breakdown
from ..._measure import profile
from ..advice import Advice
from ..words import of_step


def advise(job: Breakdown) -> Iterator[Advice]:
    if parts := job.leaves(Use.PLANS):
        yield Advice(
            rule="cudnn_plans",
            cause="attention",
            parts=parts,
            comes_first=True,
            title="cuDNN compiles its attention anew for each length of input",
            message=f"The GPU waits for that for {of_step(job, job.share_of(parts))}.",
            fix="Call torch.backends.cuda.enable_cudnn_sdp(False) at the start. The other fused kernels need no plan.",
            where=profile.hottest(each for each in job.evidence.profile.steps if each.device_busy is False),
        )
