"""Turns a request into the windows that the probe will record."""

from typing import Any

from .. import _tools
from .._config import GB, Limits
from .._layout import Spool
from .._request import Request

STEPS = 5
SECONDS = 30
TIMED_SECONDS = 10
# By step 101 compilation is over, and the loader's prefetch queue has drained.
LATER_WINDOWS_EVERY = 100


def window(request: Request, limits: Limits, first: int, kind: str) -> dict[str, Any]:
    return {
        "kind": kind,
        "first": first,
        "steps": min(request.steps or STEPS, limits.window_steps),
        "seconds": min(request.seconds or (SECONDS if first else TIMED_SECONDS), limits.window_seconds),
        "ranks": request.ranks,
        "shapes": request.shapes,
        "stack": request.stack,
        "memory": request.memory,
    }


def windows(request: Request, limits: Limits) -> list[dict[str, Any]]:
    if request.armed:
        return []
    steps = min(request.steps or STEPS, limits.window_steps)
    number = min(request.repeat or (2 if request.skip is None else 1), limits.windows)
    if request.skip is not None:
        firsts = [request.skip + 1 + n * (steps + max(request.skip, 1)) for n in range(number)]
    else:
        firsts = [_tools.named(request.tool).warm_up + 1]
        while len(firsts) < number:
            firsts.append(((firsts[-1] + steps - 1) // LATER_WINDOWS_EVERY + 1) * LATER_WINDOWS_EVERY + 1)
    return [window(request, limits, first, "planned") for first in firsts]


def room(spool: Spool, limits: Limits) -> dict[str, Any]:
    """The arguments of the probe's `has_room`."""
    return {"unshipped": spool.unshipped, "most": limits.spool_gb * GB, "least_free": limits.min_free_gb * GB}


def for_probe(spool: Spool, request: Request, limits: Limits) -> dict[str, Any]:
    timed = window(request, limits, 0, "timed") | {"asked": request.seconds is not None}
    return {
        "recorder": _tools.named(request.tool).recorder,
        "windows": windows(request, limits),
        "timed": None if request.armed else timed,
        "most_windows": limits.windows,
        "room": room(spool, limits),
    }


def capped(request: Request, limits: Limits) -> list[str]:
    asked = (
        ("steps", request.steps, limits.window_steps),
        ("seconds", request.seconds, limits.window_seconds),
        ("repeat", request.repeat, limits.windows),
    )
    return [f"the site caps {name} at {most}" for name, value, most in asked if value and value > most]
