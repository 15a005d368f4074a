"""Finds one-time work at the beginning of a trace that was recorded without warming up.

The first use of a kernel loads its module, allocates memory, or compiles and tunes it, while the device waits.
"""

import numpy as np

from .._traces.names import COMPILING
from .._traces.table import Kind, Trace
from .intervals import Spans
from .launches import Launches

LEAST_STALL_US = 1_000.0  # Spent in a call that sets something up.
LEAST_UNEXPLAINED_STALL_US = 50_000.0
LEAST_TOTAL_US = 20_000.0
LEAST_SHARE = 0.1
REPEATS = 3  # A kernel that runs this often belongs to a loop.
_SETTING_UP = r"^(?!.*(Synchronize|Memcpy|Memset|Wait|Query|GraphLaunch|runtime call))"


def end_of(trace: Trace, launches: Launches, begin: float, end: float) -> float | None:
    """When start-up is over. None where it takes little of the time from `begin` to `end`."""
    gaps = ~Spans.of(trace, launches.rows)
    gaps.start[0], gaps.end[-1] = trace.extent[0], gaps.start[-1]
    gaps = gaps.longer_than(LEAST_STALL_US)
    if gaps.total < LEAST_TOTAL_US:
        return None
    calls = trace.rows(Kind.RUNTIME, named=_SETTING_UP)
    loading = Spans.of(trace, trace.rows(Kind.OVERHEAD, named="Loading"))
    setting_up = loading | Spans.of(trace, calls[trace.end[calls] - trace.start[calls] > LEAST_STALL_US / 2])
    setting_up |= Spans.of(trace, trace.rows(Kind.OPERATOR, Kind.ANNOTATION, named=COMPILING))
    lengths = gaps.end - gaps.start
    in_set_up = setting_up.between(gaps.start, gaps.end) > lengths / 2
    in_loader = Spans.of(trace, trace.rows(Kind.LOADER)).between(gaps.start, gaps.end) > lengths / 2
    is_stall = in_set_up | (~in_loader & (lengths > LEAST_UNEXPLAINED_STALL_US))

    # A stall happens once if what ends it runs for the first time. If no call explains the stall, that work must also
    # be seen to run again without one.
    labels = trace.label[launches.rows]
    following = np.minimum(np.searchsorted(trace.start[launches.rows], gaps.end), len(labels) - 1)
    used, first_use = np.unique(labels, return_index=True)
    is_first_use = first_use[np.searchsorted(used, labels[following])] == following
    progress = following / len(labels)
    once = np.where(
        in_set_up,
        is_first_use | (progress < 0.1) | (loading.between(gaps.start, gaps.end) > 0),
        is_stall & is_first_use & (np.bincount(labels)[labels[following]] >= REPEATS),
    )
    counted = np.clip(gaps.end, begin, end) - np.clip(gaps.start, begin, end)
    one_time, recurring = counted[once].sum(), counted[is_stall & ~once].sum()
    if one_time < max(LEAST_TOTAL_US, LEAST_SHARE * (end - begin), 3 * recurring) or progress[once][0] > 0.25:
        return None
    # A short stall late in the trace, such as the first use of a kernel for logging, does not prolong start-up.
    still_to_come = one_time - np.cumsum(counted[once])
    return float(gaps.end[once][np.argmax(still_to_come <= 0.02 * np.maximum(end - gaps.end[once], 0) + 1e-3)])


def loops_after(trace: Trace, launches: Launches, time: float) -> bool:
    """Whether enough is left to judge: nearly all that runs after this time runs repeatedly."""
    calls = np.bincount(trace.label[launches.rows[trace.start[launches.rows] >= time]])
    return bool(calls.any() and calls[calls >= REPEATS].sum() >= 0.9 * calls.sum())
