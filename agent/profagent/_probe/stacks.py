"""Where this process's threads are just now."""

from __future__ import annotations

import gc

from . import frames, sampler
from .frames import Frame
from .originals import os

MAX_DEPTH = 64
_HERE = os.path.dirname(__file__)


def snapshot() -> dict[int, list[Frame]]:
    tops, stacks = sampler.top_frames(gc), {}
    while tops:  # Emptied, since it holds this frame: a cycle would keep the job's locals alive.
        thread, top = tops.popitem()
        stack: list[Frame] = []
        frame = top.f_back if top.f_code.co_filename.startswith(_HERE) else top
        del top
        while frame is not None and len(stack) < MAX_DEPTH:
            if not frame.f_code.co_filename.startswith(_HERE):
                stack.append((sampler.path_of(frame.f_code.co_filename), frame.f_lineno or 0, frame.f_code.co_name))
            frame = frame.f_back
        stacks[thread] = stack
    return stacks


def users_line(stack: frames.Stack) -> str:
    """The innermost line that is neither a library's nor Python's, or else the innermost of all."""
    if not stack:
        return ""
    at = next(iter(frames.users_frames(stack)), 0)
    return f"{os.path.basename(stack[at][0])}:{stack[at][1]} in {frames.function_at(stack, at)}"


def passes_through(stack: frames.Stack, *places: str) -> bool:
    return any(place in f"{file}:{function}" for file, _, function in stack for place in places)
