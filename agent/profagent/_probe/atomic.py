"""What our threads must do in one piece. Between two bytecodes, Python may give the GIL away or collect garbage.

So each piece is a chain of iterators over built-in functions, and a single call of C code runs all of it.
"""

from __future__ import annotations

import ctypes
import gc
import sys
from collections import deque
from itertools import chain, compress, islice, starmap
from operator import attrgetter, itemgetter, methodcaller, not_
from types import CodeType
from typing import Any, Callable, Iterable, Iterator, Optional, Tuple

MOST_FRAMES = 20_000  # Of all threads together.
_HELD = 2**31 - 1
_get_thresholds, _set_thresholds = gc.get_threshold, gc.set_threshold
_is_enabled, _disable, _enable, _top_frames = gc.isenabled, gc.disable, gc.enable, sys._current_frames
_jobs_thresholds = list(_get_thresholds())
_holders: list[None] = []
_back = attrgetter("f_back")
_api = ctypes.PyDLL(None)
_api.PyInterpreterState_Head.restype = _api.PyInterpreterState_Next.restype = ctypes.c_void_p

Links = Iterable[Any]
Position = Tuple[CodeType, Optional[int], int]  # With the line, and the offset of the instruction.


def call(function: Callable[..., Any], *args: Any) -> Iterator[Any]:
    """A link of a chain. Running it allocates nothing that could start a collection."""
    return starmap(function, [args])


run: Callable[[Links], None] = deque(maxlen=0).extend


def _without_collections(links: Links, was_on: list[bool]) -> Links:
    return chain(map(was_on.append, call(_is_enabled)), call(_disable), links, starmap(_enable, compress([()], was_on)))


def _note_thresholds() -> Links:
    """Each one that is not ours. The job may set any of them at any time."""
    values = [filter(_HELD.__ne__, map(itemgetter(at), call(_get_thresholds))) for at in range(3)]
    return chain(*(map(_jobs_thresholds.__setitem__, [at], value) for at, value in enumerate(values)))


def hold_collections() -> Links:
    """While one of our threads is awake, no collection starts by itself: it would run the job's finalizers there.

    Thresholds serve, and not gc.disable, because one can tell afterwards whether the job has changed them meanwhile.
    """
    held = call(_set_thresholds, _HELD, _HELD, _HELD)
    return _without_collections(chain(_note_thresholds(), held, call(_holders.append, None)), [])


def allow_collections() -> Links:
    restored = starmap(_set_thresholds, compress([_jobs_thresholds], map(not_, [_holders])))
    return chain(_note_thresholds(), call(_holders.pop), restored)


def forget_holders() -> None:
    """In a forked child, which has none of our threads."""
    while _holders:
        run(allow_collections())


def jobs_thresholds() -> tuple[int, ...]:
    run(_note_thresholds())
    return tuple(_jobs_thresholds)


def _one_gil_stops_all() -> Links:
    """Otherwise, reading another thread's frames can crash. A second interpreter may have a GIL of its own."""
    second = map(_api.PyInterpreterState_Next, map(ctypes.c_void_p, call(_api.PyInterpreterState_Head)))
    return map(not_, second) if getattr(sys, "_is_gil_enabled", lambda: True)() else ()


def all_stacks(first: Links = ()) -> dict[int, list[Position]]:
    """Each thread's code and lines, innermost first, as they are at the end of `first`.

    No frame is kept for a moment: if its function returned meanwhile, its files would stay open and its locks taken.
    """
    tops: dict[int, Any] = {}
    threads: list[int] = []
    frames: list[Any] = []
    places: list[Position] = []
    has_caller: list[bool] = []
    links = chain(
        map(tops.update, starmap(_top_frames, compress([()], _one_gil_stops_all()))),
        call(threads.extend, tops),
        call(frames.extend, tops.values()),
        call(frames.extend, islice(filter(None, map(_back, frames)), MOST_FRAMES)),  # It reads what it has added.
        call(places.extend, map(attrgetter("f_code", "f_lineno", "f_lasti"), frames)),
        call(has_caller.extend, map(bool, map(_back, frames))),
        map(methodcaller("clear"), (tops, frames)),
    )
    was_on: list[bool] = []
    try:
        # Before 3.11.9, a collection inside _current_frames can also deadlock.
        run(chain(first, _without_collections(links, was_on)))
    except Exception:  # The job's audit hook forbids it, or memory has run out.
        if any(was_on):
            _enable()
        raise
    stacks: dict[int, list[Position]] = {thread: [] for thread in threads}
    for at, place in enumerate(places):  # The frames came breadth first, so `threads` grows as that list did.
        stacks[threads[at]].append(place)
        if has_caller[at]:
            threads.append(threads[at])
    return stacks
