"""Copies that no kernel hides."""

from collections.abc import Iterator

from ..._breakdown.parts import Part, Use, total
from ..._breakdown.tree import Breakdown
from ..._measure import profile
from ..._measure.evidence import Evidence
from ..._measure.profile import Sample
from ..._probe import frames, sampler
from ..advice import LARGE_SHARE, Advice
from ..words import line_that_spells, of_step

_UPLOAD, _DOWNLOAD = r"\.(to|cuda)\(|device=", r"\.(cpu|tolist)\(|\.to\(.cpu"
_ONLY_AN_UPLOAD = r"^[\w\s,]+=(,? ?[\w.]+\.(cuda|to)\([^()]*\))+\s*(#|$)"
_SIDE_STREAM = "copy with non_blocking=True on a second stream, under torch.cuda.stream(side), while this one computes"


def _in_forward(sample: Sample) -> bool:
    """Whatever the device says: it seems idle during a copy from pageable memory."""
    return sample.state == sampler.NATIVE and sample.activity == frames.MODEL and not sample.library


def _copying_line(evidence: Evidence, pattern: str) -> list[Sample]:
    """The one at which the host waits longest, of those that spell such a copy."""
    waits = [each for each in evidence.profile.steps if each.may_be_an_operator or _in_forward(each)]
    return line_that_spells(evidence, waits, pattern)


def _between_host_and_device(job: Breakdown, parts: list[Part]) -> Advice:
    pageable, pinned, down = map(job.share, (Use.PAGEABLE_UPLOADS, Use.UPLOADS, Use.DOWNLOADS))
    message = f"No kernel runs beside them for {of_step(job, job.share_of(parts))}."
    if min(down, pageable + pinned) >= 0.01:
        message += f" Downloads account for {down:.0%}, and uploads for {pageable + pinned:.0%}."
    rule = "exposed_copies"
    # A download also makes the host wait, and the device then waits for the host.
    if is_down := down + min(down, job.share(Use.READS)) > pageable + pinned:
        title = "Copies to the host hold up the device"
        is_pinned = job.leaves(Use.DOWNLOADS)[0].detail == "pinned"
        into = "" if is_pinned else "reuse a buffer made with pin_memory=True, and "
        fix = f"Keep results on the device. For the rest, {into}{_SIDE_STREAM}."
    elif pageable > pinned and pinned + down < LARGE_SHARE:
        rule, title = "pageable_copies", "Copies to the device come from pageable memory"
        pin, facts = "Set pin_memory=True in the DataLoader", job.evidence.facts
        if facts.pin_memory or (job.evidence.logs and facts.loader_workers is None):
            pin = "Fill a buffer that is made once, with pin_memory=True"
        fix = f"{pin}, and copy with .to(device, non_blocking=True)."
    else:
        title = "Copies to the device are not hidden behind compute"
        pin = "pin it, and " if pageable > pinned else ""
        fix = f"Fetch the next batch ahead: {pin}{_SIDE_STREAM}. Or send less: convert uint8 data on the device."
    line = _copying_line(job.evidence, _DOWNLOAD if is_down else _UPLOAD)
    if line and not is_down and (_in_forward(line[0]) or job.evidence.facts.loader_workers is None):
        fix = (
            f"If it is the same tensor in each step, move it once, before the loop. Otherwise {fix[0].lower()}{fix[1:]}"
        )
    where = profile.hottest(line)
    return Advice(
        rule=rule,
        cause="copies",
        parts=parts,
        title=title,
        message=message,
        fix=fix,
        where=where,
        keeps_on_the_device=is_down,
    )


def _of_a_model(job: Breakdown, copies: list[Part]) -> Advice | None:
    """Each weight is a copy of its own, for which the host waits."""
    steps = job.evidence.profile.steps
    moving = [each for each in steps if "torch/nn/modules/module.py:_apply" in each.library_calls]
    if profile.total(moving) <= job.share_of(copies) * profile.total(steps) / 2:
        return None
    parts = copies + job.leaves(Use.READS, Use.TINY_COPIES)
    return Advice(
        rule="exposed_copies",
        cause="copies",
        parts=parts,
        comes_first=True,
        title="A model moves between the host and the device in each step",
        message=f"Its copies, and the waits for them, take {of_step(job, job.share_of(parts))}.",
        fix="If the device has room, move it there once, before the loop. Otherwise give it all batches in one turn.",
        where=profile.hottest(moving),
    )


def _without_a_trace(job: Breakdown) -> Iterator[Advice]:
    """The device seems idle during a copy from pageable memory, so only the line's text shows one."""
    idle = [each for each in job.evidence.profile.steps if each.may_be_an_operator and each.device_busy is False]
    parts, seconds = job.holding(line := line_that_spells(job.evidence, idle, _ONLY_AN_UPLOAD))
    if seconds:
        yield Advice(
            rule="pageable_copies",
            cause="copies",
            parts=parts,
            saves=seconds / total(parts),
            comes_first=True,
            title="Copies to the device come from pageable memory",
            message=f"The GPU waits for them for {of_step(job, seconds / job.steps.seconds)}.",
            fix="If it is the same tensor in each step, move it once, before the loop. Otherwise pin its memory, as "
            "with pin_memory=True in a DataLoader, and copy with .to(device, non_blocking=True).",
            where=profile.hottest(line),
        )


def advise(job: Breakdown) -> Iterator[Advice]:
    if not job.evidence.on_device:
        yield from _without_a_trace(job)
    if copies := job.leaves(Use.PAGEABLE_UPLOADS, Use.UPLOADS, Use.DOWNLOADS):
        yield _of_a_model(job, copies) or _between_host_and_device(job, copies)
    if parts := job.leaves(Use.DEVICE_COPIES):
        yield Advice(
            rule="device_copies",
            cause="copies",
            parts=parts,
            title="The device copies tensors, and computes nothing meanwhile",
            message=f"That takes {of_step(job, job.share_of(parts))}.",
            fix="Look for .clone(), .contiguous(), torch.cat and moves between devices that the step can do without.",
        )
