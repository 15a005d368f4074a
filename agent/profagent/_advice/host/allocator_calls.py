"""The device's memory is given back to the driver and asked for again, as torch.cuda.empty_cache() does."""

from collections.abc import Iterator

from ..._breakdown import host_waits
from ..._breakdown.parts import Use
from ..._breakdown.tree import Breakdown
from ..._measure import profile
from ..._text import count
from ..advice import Advice
from ..words import of_step


def advise(job: Breakdown) -> Iterator[Advice]:
    if not (parts := job.leaves(Use.ALLOCATOR)):
        return
    waiting = [each for each in job.evidence.profile.steps if host_waits.waits_for_device(each)]
    # cudaFree waits for the device. The host thereby loses the lead that would hide its launches.
    if job.share(Use.LAUNCHES) * profile.total(job.evidence.profile.steps) < profile.total(waiting):
        parts += job.leaves(Use.LAUNCHES)
    where, fix = job.evidence.mention("empty_cache"), "Take torch.cuda.empty_cache() out of the loop."
    message = f"Because of cudaFree and cudaMalloc, the GPU waits for {of_step(job, job.share_of(parts))}."
    if "PYTORCH_NO_CUDA_MEMORY_CACHING" in job.evidence.facts.variables:
        fix = "Unset PYTORCH_NO_CUDA_MEMORY_CACHING."
    elif retries := max((each.memory.device.retries for each in job.evidence.logs), default=0):
        message += f" {count(retries, 'time')}, the allocator found no room and gave its whole cache back."
        where, fix = None, "Set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True, or use a smaller batch."
    elif where is None:
        fix += " If there is none, memory is nearly full: set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True."
    yield Advice(
        rule="allocator_calls",
        cause="allocator",
        parts=parts,
        title="The allocator frees and allocates device memory again and again",
        message=message,
        fix=fix,
        where=where,
    )
