"""Intel Gaudi: torch.profiler with the HPU activity, after the warm-up that Intel's guide uses."""

from pathlib import Path

from .base import Tool


def _advice(program: str, trace: Path) -> list[str]:
    return [program, "--trace", str(trace)]


TOOL = Tool(
    recorder="kineto", program="habana_perf_tool", environment={"HABANA_PROFILE": "1"}, warm_up=20, advice=_advice
)
