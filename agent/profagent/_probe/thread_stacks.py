"""Where this process's threads are just now."""

from __future__ import annotations

from . import OUR_CODE, atomic, frames, sampler
from .frames import Frame
from .originals import os

MAX_DEPTH = 64


def snapshot() -> dict[int, list[Frame]]:
    return {
        thread: [
            sampler.frame_at(code, line, offset)
            for code, line, offset in places
            if not code.co_filename.startswith(OUR_CODE)
        ][:MAX_DEPTH]
        for thread, places in atomic.all_stacks().items()
    }


def users_line(stack: frames.Stack) -> str:
    """The innermost line that is neither a library's nor Python's, or else the innermost of all."""
    if not stack:
        return ""
    at = next(iter(frames.users_frames(stack)), 0)
    return f"{os.path.basename(stack[at][0])}:{stack[at][1]} in {frames.function_at(stack, at)}"


def passes_through(stack: frames.Stack, *places: str) -> bool:
    return any(place in f"{file}:{function}" for file, _, function in stack for place in places)
