"""The device, or on CPUs the model, waits for other code."""

import re
from collections.abc import Iterator

from ..._breakdown.code import SPREAD
from ..._breakdown.parts import Part, Use, total
from ..._breakdown.tree import Breakdown
from ..._measure import profile
from ..._probe import frames, sampler
from ..._records import places
from .. import options
from ..advice import LARGE_SHARE, SMALL_SHARE, Advice
from ..words import UNSEEN_DEVICE, device_word, hottest_in_library, line_that_spells, of_step, while_idle

_FIXES = {
    frames.LOGGING: "Log every few hundred steps, and keep images and histograms for the end of an epoch.",
    frames.CHECKPOINT: "Save every few minutes, or use torch.distributed.checkpoint.async_save.",
    frames.WAITING: "It waits, as for a server or a file. Fetch that ahead of time, in a thread or in a DataLoader's "
    "workers; copy the data to a local disk first; or do it less often.",
    frames.IMPORT: "Import it once, at the top of the file.",
    frames.MODEL: "Write it with torch's operators on whole tensors. If its result is the same in each step, compute "
    "it once, and keep it with register_buffer.",
}
_CHEAPER = (
    "If it only measures or reports, do it less often. If it prepares data, do that once, or in a DataLoader's "
    "workers. Otherwise use tensor or NumPy operations in place of Python loops."
)
_IN_A_LIBRARY = (
    "That is a library's code. Look for an option that turns it off or runs it less often, as for metrics, callbacks "
    "and logging. If the job needs its work, override that function with one that works on whole arrays, or that "
    "reuses its results."
)
_A_LIBRARY_S_BATCHES = "A library makes the batches. Look for its option that caches prepared data, or adds workers."
_PREPARE_ELSEWHERE = (
    "Move it into a Dataset, and read that with a DataLoader that has num_workers. If the same inputs come again, "
    "prepare them once."
)
_TRANSFORM_THERE = "Move the tensors to the device before they are transformed, and not after."
_PREPARE_ONCE = "Prepare each input once, and keep the result. With cores to spare, use a DataLoader's workers."
_ON_THE_DEVICE = (
    "If it computes on arrays or tensors, keep those on the device, and use torch there. Otherwise do it once, before "
    "the loop, or in a DataLoader's workers."
)
_MADE_THERE = (
    "Make its tensors on the device, by passing device=x.device where it first makes one. If its result is the same "
    "in each step, compute it once, and keep it there."
)
_SOLVING = (
    "That is one of SciPy's solvers. Try another method or a looser tolerance, and check the results. Factorise a "
    "matrix that stays the same only once, as with splu."
)
_COPYING = (
    "That is a copy or a conversion. Copy from pinned memory, as with the DataLoader's pin_memory=True, with "
    "non_blocking=True. Change the number format afterwards, on the device."
)
ENVIRONMENTS = 8
MOST_SPREAD = 2 * LARGE_SHARE
_DOING = {frames.LOGGING: "logging", frames.CHECKPOINT: "saving checkpoints"}
_ON_TENSORS = r"torch/(nn/)?functional|torchvision/transforms/(_functional_tensor|v2/functional/)"
_SOLVERS = r"scipy/(sparse/linalg|integrate|optimize)/"
_MAKES_A_TENSOR = r"^aten::(rand|normal|uniform|zeros|ones|full|arange|eye)"


def _is_native(part: Part, library: str) -> bool:
    """Mostly in native code that a line of the user's calls itself, or through that library."""
    own = [each for each in part.samples if each.library.partition("/")[0] in ("", library)]
    return profile.total(each for each in own if each.state == sampler.NATIVE) > profile.total(part.samples) / 2


def _is_mostly_in(part: Part, files: str) -> bool:
    inside = (each for each in part.samples if re.match(files, each.library))
    return profile.total(inside) > profile.total(part.samples) / 2


def _for_preparing(job: Breakdown, part: Part) -> str:
    """torch's own operators use all cores already, so workers gain them little."""
    if not job.evidence.has_device:
        return _PREPARE_ONCE
    return _TRANSFORM_THERE if _is_mostly_in(part, _ON_TENSORS) else _PREPARE_ELSEWHERE


def _is_in_a_library_s_loop(job: Breakdown, part: Part) -> bool:
    """Under a framework, one call of the user's runs everything, and no line of theirs could be made cheaper."""
    if not part.where or not part.where.inside:
        return False
    calls = (each.stack for each in job.evidence.profile.steps if each.activity in (frames.MODEL, frames.BACKWARD))
    lines = (places.at(stack, at) for stack in calls for at in frames.users_frames(stack))
    call = str(part.where), part.where.inside
    return any((str(each), each.inside) == call for each in lines)


def _seen_by_samples(job: Breakdown, part: Part) -> Advice:
    share, evidence = job.share_of([part]), job.evidence
    doing = _DOING.get(part.detail, f"in {part.name}, outside the model")
    runs_cpu_operators = evidence.has_device and part.detail == frames.MODEL and _is_native(part, "torch")
    if part.detail == frames.MODEL:
        how = "on the CPU" if runs_cpu_operators else "in Python or NumPy"
        doing = f"in {part.name}, which the model runs {how}"
    message = f"{while_idle(job)} for {of_step(job, share)}, over the whole run."
    if not part.is_sure:
        message = f"That is {of_step(job, share)}, over the whole run.{UNSEEN_DEVICE}"
    fix, least, is_a_library_s = _FIXES.get(part.detail, _CHEAPER), SMALL_SHARE, _is_in_a_library_s_loop(job, part)
    if part.name == SPREAD:  # No one edit saves much of it.
        least, message = MOST_SPREAD, f"{message} The line is the hottest of them."
    if part.detail == frames.PREPARING and not is_a_library_s:
        fix = _for_preparing(job, part)
    elif _is_mostly_in(part, _SOLVERS):
        fix = _SOLVING + options.naming(options.around(evidence, "solver", part.samples), "for that")
    elif runs_cpu_operators:
        fix = _MADE_THERE
    elif evidence.has_device and part.name in ("aten::to", "aten::copy_", "aten::_to_copy"):
        fix = _COPYING
    elif evidence.has_device and not part.detail and _is_native(part, "numpy"):
        fix = _ON_THE_DEVICE
    elif is_a_library_s and part.detail not in _FIXES:
        fix, least = _IN_A_LIBRARY, max(least, LARGE_SHARE)
        if part.where and part.name == f"{part.where.file}:{part.where.line}":
            doing = "in a library's own loop, outside the model"
        if part.name.endswith(".__next__") or part.detail == frames.PREPARING:
            doing, fix = "making its batch", _A_LIBRARY_S_BATCHES
            if found := options.around(evidence, "cache", part.samples):
                fix = f"A library makes the batches. {options.setting(found, True)} It keeps the prepared data."
        else:
            fix += options.naming(options.around(evidence, "logging", part.samples), "for how often it logs")
        message += hottest_in_library(part.samples)
    return Advice(
        rule="host_code",
        least=least,
        setting="" if is_a_library_s and not fix.startswith(_IN_A_LIBRARY) else str(part.where or ""),
        cause=part.detail if part.detail in (*_DOING, frames.WAITING) else "host",
        parts=[part],
        title=f"Each step spends {share:.0%} of its time {doing}",
        message=message,
        fix=fix,
        where=evidence.mention(part.detail),  # Under a framework, an argument elsewhere says how often.
        keeps_on_the_device=fix in (_ON_THE_DEVICE, _MADE_THERE, _FIXES[frames.CHECKPOINT]),
    )


def _in_the_backward_pass(job: Breakdown, part: Part) -> Advice:
    forward = [each for each in job.evidence.profile.steps if each.activity in ("", frames.MODEL)]
    return Advice(
        rule="host_code",
        cause="host",
        parts=[part],
        title="Part of the backward pass runs on the CPU",
        message=f"{while_idle(job)} meanwhile, for {of_step(job, job.share_of([part]))}.",
        fix="A tensor that needs its gradient goes to the CPU, as with .cpu(), or a layer is still there. Keep all "
        "that leads to the loss on the device.",
        where=profile.hottest(line_that_spells(job.evidence, forward, r"\bcpu\b")),
        has_a_line=False,
        keeps_on_the_device=True,
    )


def _seen_in_a_window(job: Breakdown, part: Part) -> Advice:
    fix = "Move what the loop does there (preparing data, metrics, logging) into loader workers, or do it less often."
    if re.search(_MAKES_A_TENSOR, part.name):
        fix = "Make the tensor on the device: pass device='cuda'."
    elif part.name.startswith("aten::"):
        fix = "It runs on the CPU. Run it on whole tensors on the device, or in a DataLoader's workers."
    elif part.where is None:
        fix += " Adding `stack` to the request shows the Python lines."
    waiter = f"The {device_word(job.evidence)}" if job.evidence.has_device else "The model"
    return Advice(
        rule="host_bound",
        cause="host",
        parts=[part],
        saves=1.0 if part.is_sure else None,
        title=f"{waiter} waits for {part.name}",
        message=f"{while_idle(job)} for {of_step(job, job.share_of([part]))}, in long stretches of other code.",
        fix=fix,
    )


def _collecting(job: Breakdown) -> list[Part]:
    """Environments, and what a library does around them at the same line, unless that is far more."""
    parts = job.leaves(Use.HOST_CODE)
    lines = {str(each.where) for each in parts if each.detail == frames.ENVIRONMENT}
    around = [each for each in parts if str(each.where) in lines and each.detail in ("", frames.ENVIRONMENT)]
    own = [each for each in around if each.detail]
    return around if total(own) >= total(around) / 4 else own


def _in_environments(job: Breakdown, parts: list[Part]) -> Advice:
    return Advice(
        rule="host_code",
        cause="host",
        parts=parts,
        saves=1 - 1 / ENVIRONMENTS,
        title=f"Each step spends {job.share_of(parts):.0%} of its time collecting from environments",
        message=f"{while_idle(job)} for {of_step(job, job.share_of(parts))}, over the whole run.",
        fix=f"Step {ENVIRONMENTS} or more environments at once, as with gymnasium.make_vec or n_envs, and keep the "
        "frames per update as they are. If the simulation itself is slow, give each a process of its own.",
    )


def advise(job: Breakdown) -> Iterator[Advice]:
    if collecting := _collecting(job):
        yield _in_environments(job, collecting)
    for part in job.leaves(Use.HOST_CODE):
        if part.detail == frames.BACKWARD:
            yield _in_the_backward_pass(job, part)
        elif part not in collecting:
            is_sampled = part.samples and part.name != Use.HOST_CODE.value
            yield _seen_by_samples(job, part) if is_sampled else _seen_in_a_window(job, part)
