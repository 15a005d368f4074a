"""Shortens the time for which our threads wait for the GIL before they demand it.

That wait begins anew whenever the job lets go of the GIL, as each call of torch or NumPy does. A sleeping thread seldom
gets it in so brief a call, so all of the Python code around such calls would count for the next long one.
"""

from __future__ import annotations

import sys
from contextlib import contextmanager
from typing import Iterator

USUAL, QUICK = 0.005, 0.00003


@contextmanager
def quick() -> Iterator[None]:
    """The job keeps an interval of its own, and cannot read ours."""
    interval = sys.getswitchinterval
    if interval() != USUAL:
        yield
        return
    ours = USUAL
    sys.getswitchinterval = lambda: USUAL if interval() == ours else interval()
    try:
        sys.setswitchinterval(QUICK)
        ours = interval()
        yield
    finally:
        if interval() == ours:
            sys.setswitchinterval(USUAL)
        sys.getswitchinterval = interval
