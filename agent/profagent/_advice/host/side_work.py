"""Work that libraries do in each step unless they are told not to, and that no result depends on."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from ..._breakdown.parts import total
from ..._breakdown.tree import Breakdown
from ..._measure import profile
from ..._measure.profile import Sample
from ..._probe import frames, sampler
from ..._records.archived import OptionKind
from .. import options
from ..advice import LARGE_SHARE, SMALL_SHARE, Advice
from ..words import of_step


class SideWork(NamedTuple):
    rule: str
    cause: str
    pattern: str  # For "path/in/library.py:function".
    in_the_model: bool
    title: str
    fix: str
    option: OptionKind | None = None
    wraps_operators: bool = False  # Then only its Python counts.


# fmt: off
_ROWS = [
    SideWork("progress_bar", "logging", r"(tqdm/|rich/|[^:]*progress)[^:]*:(?!__iter__)", False,
        "A progress bar is updated in each step",
        "Update it less often: with tqdm, pass refresh=False to set_postfix and set_description. Or turn it off, with "
        "an option such as disable=True, enable_progress_bar=False or verbose=0.", "progress bar"),
    SideWork("argument_checks", "host",
        r"torch/distributions/(constraints\.py:check|distribution\.py:(__init__|_validate_sample))$", True,
        "torch.distributions checks its arguments in each step",
        "Once the model works, call torch.distributions.Distribution.set_default_validate_args(False) after the "
        "imports."),
    SideWork("metrics", "logging", r"torchmetrics/.*:(compute|reset|_reduce_states|_\w+_tensor_validation)$", True,
        "torchmetrics works out its results in each step",
        "Call a metric's update() in each step, in place of the metric itself, and compute() once an epoch. Make it "
        "with validate_args=False."),
    SideWork("wrapped_operators", "host", r"(monai|fastai)/.*:__torch_function__$", True,
        "Each operator passes through a subclass of Tensor",
        "Give the model a plain tensor: x.as_subclass(torch.Tensor). Keep the subclass only for its metadata.",
        wraps_operators=True),
    SideWork("wrapped_operators", "host", r"torch/utils/_device\.py:__torch_function__$", True,
        "Each operator passes through torch's default device",
        "Pass device=... where tensors are made, and call torch.set_default_device(None) before training; or end "
        "`with torch.device` sooner.", wraps_operators=True),
]
# fmt: on


def _is_in(row: SideWork, sample: Sample) -> bool:
    """A bar also wraps whole loops, so it counts only where it runs no known work, and none of the user's code."""
    if not row.in_the_model and sample.activity not in ("", frames.LOGGING):
        return False
    if row.wraps_operators and (sample.state != sampler.PYTHON or sample.activity == frames.BACKWARD):
        return False
    return any(re.match(row.pattern, each) for each in sample.library_calls)


def advise(job: Breakdown) -> Iterator[Advice]:
    for row in _ROWS:
        samples = [each for each in job.evidence.profile.steps if _is_in(row, each)]
        parts, seconds = job.holding(samples)
        if seconds:
            found = options.around(job.evidence, row.option, samples) if row.option else []
            yield Advice(
                rule=row.rule,
                cause=row.cause,
                parts=parts,
                saves=seconds / total(parts),
                least=LARGE_SHARE if row.wraps_operators else SMALL_SHARE,
                comes_first=True,
                title=row.title,
                message=f"That takes {of_step(job, seconds / job.steps.seconds)}.",
                fix=row.fix + options.naming(found, "for that"),
                where=profile.hottest(samples),
                has_a_line=False,
            )
