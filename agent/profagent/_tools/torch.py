"""torch.profiler needs no wrapper: the probe runs it inside the job, on whichever device the job uses."""

from .base import Tool

TOOL = Tool(recorder="kineto")
