"""The array operations behind a Trace's links."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]

NO_ROW = -1
MAX_CALL_DEPTH = 2000  # Links are not followed further than this.
ROUNDING_US = 0.002  # Files give a start and a length, each rounded, so a span can seem to outlast its parent.


def look_up(keys: NDArray[np.int64], sorted_keys: NDArray[np.int64], rows: Indices) -> Indices:
    """For each key, the first of `rows` that has it."""
    if not len(rows):
        return np.full(len(keys), NO_ROW)
    at = np.minimum(np.searchsorted(sorted_keys, keys), len(rows) - 1)
    return np.where(sorted_keys[at] == keys, rows[at], NO_ROW)


def holders(start: Floats, end: Floats) -> Indices:
    """For the spans of one thread, the index of the innermost other span that holds each."""
    order = np.lexsort((-end, start))
    end = np.append(end[order], np.inf)  # NO_ROW indexes this last entry, which holds every span.
    # In order of start, a span's holder is the nearest earlier span that ends no sooner. Each span first guesses the
    # one before it, and while that ends too soon takes over its guess, which skips whole runs of spans at once.
    guess = np.arange(-1, len(order) - 1)
    unsettled = np.flatnonzero(end[guess] + ROUNDING_US < end[:-1])
    for _ in range(MAX_CALL_DEPTH):
        if not len(unsettled):
            break
        guess[unsettled] = better = guess[guess[unsettled]]
        unsettled = unsettled[end[better] + ROUNDING_US < end[unsettled]]
    guess[unsettled] = NO_ROW
    holder = np.empty_like(order)
    holder[order] = np.where(guess == NO_ROW, NO_ROW, order[guess])
    return holder


def nearest_ancestors(parent: NDArray[Any], rows: Indices, wanted: NDArray[np.bool_]) -> Indices:
    if not wanted.any():
        return np.full(len(rows), NO_ROW)
    found = np.where(rows == NO_ROW, NO_ROW, parent[rows]).astype(np.intp)
    climbing = np.arange(len(rows))
    for _ in range(MAX_CALL_DEPTH):
        climbing = climbing[(found[climbing] != NO_ROW) & ~wanted[found[climbing]]]
        if not len(climbing):
            break
        found[climbing] = parent[found[climbing]]
    found[climbing] = NO_ROW
    return found
