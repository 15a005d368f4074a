"""One process drives several devices."""

from collections.abc import Iterator

from ..._breakdown.parts import Use
from ..._breakdown.tree import Breakdown
from ..._text import count
from ..advice import Advice
from ..words import device_word, of_step


def advise(job: Breakdown) -> Iterator[Advice]:
    evidence, parts = job.evidence, job.leaves(Use.OTHER_DEVICE)
    if any(each.signs.data_parallel for each in evidence.on_device):
        yield Advice(
            rule="data_parallel",
            cause="parallelism",
            parts=parts,
            saves=None,
            least=0,
            where=evidence.mention("data_parallel"),
            title="The model uses DataParallel",
            message="One process drives all GPUs through one interpreter, and copies the model to them in each step.",
            fix="Use DistributedDataParallel, with one process per GPU.",
        )
    elif parts:
        devices = count(max(len(each.devices) for each in evidence.usable), device_word(evidence))
        yield Advice(
            rule="devices_take_turns",
            cause="parallelism",
            parts=parts,
            title=f"The {devices} of one process take turns",
            message=f"On average each computes for {job.share(Use.WORK):.0%} of the time, and idles for "
            f"{of_step(job, job.share_of(parts))} while another works.",
            fix="If the model fits on one device, run a process on each with DistributedDataParallel. If not, shard it "
            "with FSDP, or pipeline micro-batches through its stages.",
        )
