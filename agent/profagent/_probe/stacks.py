"""Where this process's threads are."""

from __future__ import annotations

import gc
import os
import re
import sys
from typing import List, Tuple

Stack = List[Tuple[str, int, str]]  # file, line and function, innermost first

MAX_DEPTH = 64
_HERE = os.path.dirname(__file__)
_STANDARD = os.path.dirname(os.__file__)
_CAUSES = (
    ("compile", re.compile(r"_dynamo/convert_frame\.py")),
    (
        "checkpoint",
        re.compile(
            r"serialization\.py:_?save\b|safetensors|distributed/checkpoint|:\w*(save(?!_for|d_)|ckpt)\w*$", re.M
        ),
    ),
    ("evaluation", re.compile(r":_?(run_|do_)?(eval|evaluat\w+|validat\w+|test)(_\w+)?$", re.M)),
)


def snapshot() -> dict[int, Stack]:
    # Before 3.11.9, a collection inside _current_frames can deadlock the interpreter.
    collecting = sys.version_info[:2] == (3, 11) and gc.isenabled()
    if collecting:
        gc.disable()
    try:
        frames = sys._current_frames()
    finally:
        if collecting:
            gc.enable()
    stacks = {}
    while frames:  # Emptied, since it holds this frame: a cycle would keep the job's locals alive.
        thread, top = frames.popitem()
        stack: Stack = []
        frame = top.f_back if top.f_code.co_filename == __file__ else top
        del top
        while frame is not None and len(stack) < MAX_DEPTH:
            if not frame.f_code.co_filename.startswith(_HERE):
                stack.append((frame.f_code.co_filename, frame.f_lineno or 0, frame.f_code.co_name))
            frame = frame.f_back
        stacks[thread] = stack
    return stacks


def users_line(stack: Stack) -> str:
    """The innermost line that is neither a library's nor Python's."""
    own = [f for f in stack if "-packages/" not in f[0] and not f[0].startswith((_STANDARD, "<frozen"))]
    return "".join(f"{os.path.basename(file)}:{line} in {function}" for file, line, function in (own or stack)[:1])


def cause_of_pause(stack: Stack) -> str:
    text = "\n".join(f"{file}:{function}" for file, _, function in stack)
    return next((cause for cause, pattern in _CAUSES if pattern.search(text)), "")


def passes_through(stack: Stack, *places: str) -> bool:
    return any(place in f"{file}:{function}" for file, _, function in stack for place in places)
