"""On CPUs, the kernel maps and zeroes each large tensor anew."""

from collections.abc import Iterator

from ..._breakdown.parts import Use
from ..._breakdown.tree import Breakdown
from ..advice import Advice
from ..words import of_step

MOST_FAULT_SECONDS = 5e-6  # To map a page, zero it and give it back, in a virtual machine.
KEEP_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": "4000000000"}


def advise(job: Breakdown) -> Iterator[Advice]:
    if parts := job.leaves(Use.SYSTEM):
        use = job.evidence.logs[0].log.cpu
        yield Advice(
            rule="page_faults",
            cause="allocator",
            parts=parts,
            # The kernel also works for threads that wake each other, and for files. Older probes counted no faults.
            saves=min(1.0, use.faults * MOST_FAULT_SECONDS / use.system) if use.faults and use.system else 1.0,
            is_sure=False,
            title="The operating system maps the memory of large tensors anew in each step",
            message=f"System time is {of_step(job, job.share_of(parts))}. By default, the C library gives large blocks "
            "back as soon as they are freed. How often depends on where they happen to lie, so another run may lose "
            "far less.",
            fix=f"Have it keep them: export {' '.join(map('='.join, KEEP_MEMORY.items()))}. The job then holds its "
            "peak of memory. Preloading tcmalloc or jemalloc works too.",
            has_a_line=False,
        )
