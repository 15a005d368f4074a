"""The host waits for a result, such as .item(), and the device then runs out of work."""

import re
from collections.abc import Iterator

from ..._breakdown import host_waits, reads
from ..._breakdown.code import MODEL_ACTIVITIES
from ..._breakdown.parts import Use
from ..._breakdown.tree import Breakdown
from ..._measure import profile
from ..._measure.profile import Sample
from ..._probe import frames
from ..._records import places
from ..._records.places import Place
from ..advice import Advice
from ..words import device_word, line_that_spells, of_step

LOOP_SHARE = 0.2  # Of a step.
_A_READ = r"\.(item|cpu|tolist|synchronize)\(\)"
_AN_UPLOAD = r"\btorch\.(tensor|[A-Za-z]*Tensor)\(\[?[-\d]"  # Of a number that is written out.
_FIXES = {
    reads.UPLOAD: "Make such small tensors once, before the loop; or use torch.full(..., device='cuda'), or copy from "
    "pinned memory with non_blocking=True.",
    r"index|masked_select|nonzero|unique": "The result's size depends on the data, so the host must wait for it. Keep "
    "the shapes fixed: use torch.where or masked_fill in place of a mask.",
    r"": "Take .item(), .cpu(), print(tensor) and synchronize() out of the step: sum on the device, and read rarely.",
}


def _beside(work: list[Sample], reading: list[Sample]) -> Place | None:
    """The outermost function that the read is not in, since that is the call which can move."""
    around = {function for each in reading for function in each.functions}
    for sample in sorted(work, key=lambda each: -each.seconds)[:1]:
        for at in reversed(frames.users_frames(sample.stack)):
            if (place := places.at(sample.stack, at)) and (place.path, place.function) not in around:
                return place
    return profile.hottest(work)


def advise(job: Breakdown) -> Iterator[Advice]:
    if not (parts := job.leaves(Use.READS)):
        return
    call, device = parts[0].detail or "a read", device_word(job.evidence)
    reading = [each for each in job.evidence.profile.steps if host_waits.waits_for_device(each)]
    # A read that finds the device nearly done is no visible wait, so the line's text must tell.
    steps = job.evidence.profile.steps
    written = line_that_spells(job.evidence, [each for each in steps if not each.activity], _A_READ)
    reading = max(reading, written, key=profile.total)
    others = [each for each in parts[0].samples if each.activity not in MODEL_ACTIVITIES]
    read, meanwhile = profile.hottest(reading), _beside(others, reading)
    # Without the reads the host would run ahead, and its launches would hide behind the device's work.
    launches = job.leaves(Use.LAUNCHES)
    at_reads = profile.total(reading) / (profile.total(steps) or 1)
    # Where reads are most of the wait, they are in a loop, whose launches go when one operator takes its place.
    is_a_loop = job.share_of(parts) > max(LOOP_SHARE, job.share_of(launches))
    both = job.share_of(parts + launches)
    share = both if is_a_loop else max(job.share_of(parts), min(both, at_reads))
    parts += launches * (share > job.share_of(parts)) + job.leaves(Use.TINY_COPIES)
    job.evidence.add_texts([read])
    if read and re.search(_AN_UPLOAD, read.text) and not re.search(_A_READ, read.text):
        call = reads.UPLOAD
    message = f"Because the host waits in {call}, the {device} has no work for {of_step(job, share)}."
    fix = next(fix for pattern, fix in _FIXES.items() if re.search(pattern, call.replace("is_nonzero", "")))
    if meanwhile and read and str(meanwhile) != str(read):
        message += f" Meanwhile the host runs {meanwhile}."
        fix += f" Or run that code before the read, while the {device} still works."
    verb = "Uploading a few bytes" if call == reads.UPLOAD else "Reading tensors"
    yield Advice(
        rule="blocking_reads",
        cause="sync",
        parts=parts,
        saves=(share + job.share(Use.TINY_COPIES)) / job.share_of(parts),
        comes_first=True,
        title=f"{verb} makes the host wait, and then the {device}",
        message=message,
        fix=fix,
        where=read,
        has_a_line=read is None,
        keeps_on_the_device=fix.startswith(_FIXES[""]),
    )
