"""CUDA_LAUNCH_BLOCKING=1 makes each launch wait for its kernel, so the host never gets ahead of the device."""

from collections.abc import Iterator

from ..._breakdown.parts import Use
from ..._breakdown.tree import Breakdown
from ..advice import Advice
from ..words import of_step


def advise(job: Breakdown) -> Iterator[Advice]:
    evidence = job.evidence
    named = [
        each for each in ("CUDA_LAUNCH_BLOCKING", "HIP_LAUNCH_BLOCKING") if evidence.facts.variables.get(each) == "1"
    ]
    # The variable counts only if it was set before CUDA started, so a trace knows better.
    is_seen = any(each.signs.launches_block for each in evidence.on_device)
    if not (is_seen if evidence.on_device else named and evidence.facts.accelerator):
        return
    parts = job.steps.leaves(Use.HOST, Use.GAPS)
    name, idle = next(iter(named), "CUDA_LAUNCH_BLOCKING"), job.share_of(parts)
    yield Advice(
        rule="launch_blocking",
        cause="launch_blocking",
        parts=parts,
        saves=(1 - idle) / idle if idle else None,  # The host's time can hide only behind as much of the device's.
        least=0.0,
        comes_first=True,
        title=f"{name}=1 {'is' if named else 'seems to be'} set",
        message="Each launch returns only when its kernel has ended."
        + (f" So the GPU idles for {of_step(job, idle)}." if idle else ""),
        fix=f"It is meant for debugging. Take it out of the script, and unset {name} in the job's environment.",
        where=evidence.mention("launch_blocking"),
    )
