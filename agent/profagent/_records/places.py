"""A place in the user's own code."""

import os

from msgspec import Struct

from .._probe import frames


class Place(Struct, omit_defaults=True):
    file: str
    line: int
    function: str
    path: str = ""
    inside: str = ""  # The library's function that this line calls, where the time is spent in there.
    text: str = ""  # The line itself. Only the job's owner can read it, unless the site shares source.

    def __str__(self) -> str:
        return f"{self.file}:{self.line} in {self.function}"


def file_name(path: str) -> str:
    """Every package has an __init__.py, so only its folder tells which one is meant."""
    folder, name = os.path.split(path)
    return os.path.join(os.path.basename(folder), name) if name in ("__init__.py", "__main__.py") else name


def module_of(path: str) -> str:
    """The name by which a library's file is imported. Empty for any other file."""
    return (frames.in_library(path) or "").removesuffix(".py").removesuffix("/__init__").replace("/", ".")


def package_of(path: str) -> str:
    return module_of(path).partition(".")[0]


def at(stack: frames.Stack, position: int) -> Place:
    path, line, _ = stack[position]
    return Place(file_name(path), line, frames.function_at(stack, position), path, called(stack[:position]))


def of(stack: frames.Stack) -> Place | None:
    """The innermost frame that is the user's own."""
    own = frames.users_frames(stack)
    return at(stack, own[0]) if own else None


def is_a_wrapper(function: str) -> bool:
    return function.startswith(("decorat", "wrap")) or function == "inner"


def called(below: frames.Stack) -> str:
    """The outermost function that a user would recognise: no decorator's wrapper, and nothing private."""
    for position in reversed(range(len(below))):
        inside, function = frames.in_library(below[position][0]), frames.function_at(below, position)
        if inside is None or inside.startswith("importlib"):
            break
        hidden = function.startswith(("_", "<")) or is_a_wrapper(function)
        if function in ("__init__", "__next__", "__call__") or not hidden:
            module = module_of(below[position][0])
            return f"{module}.{function if '<' in below[position][2] else below[position][2]}"
    return ""
