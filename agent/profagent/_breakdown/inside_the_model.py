"""Code in a model's forward pass that neither does nor launches the device's work."""

import re
from collections import defaultdict

from .._measure import profile
from .._measure.profile import Sample
from .._probe import frames, sampler
from .code import LEAST_SHARE
from .parts import Part, Use

_ON_THE_HOST = re.compile(r"(numpy|scipy|sklearn|pandas|skimage|networkx|rdkit)/")
ONLY_PYTHON = 0.9


def _is_a_host_library(path: str) -> bool:
    return bool(_ON_THE_HOST.match(frames.in_library(path) or ""))


def _caller(sample: Sample) -> int:
    """The innermost frame that is neither such a library's nor Python's own."""
    own = (
        at
        for at, (path, _, _) in enumerate(sample.stack)
        if frames.is_users(path) or (frames.is_installed(path) and not _is_a_host_library(path))
    )
    return next(own, 0)


def host_code(samples: list[Sample], whole: float, long_gaps: float, on_the_cpu: float) -> list[Part]:
    """As shares of `whole`. Samples cannot tell it from launching, so a window must show as much of it.

    For Python, that is long gaps between kernels. For native code, it is operators that ran on the CPU.
    """
    functions: dict[tuple[str, str], list[Sample]] = defaultdict(list)
    for each in samples:
        if each.activity == frames.MODEL:
            at = _caller(each)
            functions[each.stack[at][0], frames.function_at(each.stack, at)].append(each)
    found = []
    for (path, name), own in sorted(functions.items(), key=lambda pair: -profile.total(pair[1])):
        seconds, in_python = profile.total(own), profile.total(each for each in own if each.state == sampler.PYTHON)
        if frames.is_users(path) and in_python >= ONLY_PYTHON * seconds and long_gaps > seconds / 2:
            long_gaps -= seconds
        elif frames.is_users(path) and in_python < seconds / 2 < on_the_cpu:
            long_gaps, on_the_cpu = long_gaps - seconds, on_the_cpu - seconds
        else:
            own = [each for each in own if any(_is_a_host_library(frame[0]) for frame in each.stack[: _caller(each)])]
        if (share := profile.total(own) / whole) >= LEAST_SHARE:
            found.append(Part(Use.HOST_CODE, share, name, samples=own, detail=frames.MODEL))
    return found
