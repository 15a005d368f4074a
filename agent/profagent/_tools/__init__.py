"""A module per profiler. Each has a `TOOL`, and its name is the word in the request."""

import importlib

from .base import Tool


def named(name: str) -> Tool:
    tool: Tool = importlib.import_module(f"{__name__}.{name}").TOOL
    return tool
