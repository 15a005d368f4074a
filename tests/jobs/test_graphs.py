"""Replays as steps. torch's own CUDAGraph class runs here, on a stand-in for its native base."""

import pytest

pytestmark = pytest.mark.slow

STAND_IN = """
native = torch.cuda.CUDAGraph.__mro__[1]
native.__new__ = lambda kind, *args: object.__new__(kind)
native.__init__ = native.capture_begin = native.capture_end = lambda *args, **options: None
native.replay = lambda graph: torch.ones(8, 8) @ torch.ones(8, 8)
def captured(work=bool):
    graph = torch.cuda.CUDAGraph()
    graph.capture_begin()
    work()
    graph.capture_end()
    return graph
def replay(times, *graphs):
    for _ in range(times):
        for graph in graphs:
            graph.replay()
"""
CASES = {
    "whole step": ("o = train(3); replay(10, captured(), captured(lambda: train(1, o)))", 13, ["steps5-9"]),
    "no model": ("replay(12, captured(), captured())", 12, ["calls5-9"]),
    "unseen update": ("train(3); replay(16 + 12, captured())", 12, ["calls5-9"]),
    "accumulation": ("o = train(1); g = captured()\nfor _ in range(9): replay(4, g); train(1, o)\nreplay(40, g)", 10, ["steps5-9"]),
}  # fmt: skip


@pytest.mark.parametrize("case", CASES)
def test_replays_are_steps_only_where_nothing_else_marks_them(profiled, script, case):
    body, steps, windows = CASES[case]
    outcome = profiled(script(STAND_IN + body), compare=False)
    (rank,) = outcome.status["ranks"]
    assert (rank["state"], rank["steps"], rank["windows"], outcome.steps) == (
        "captured",
        steps,
        windows,
        [[5, 6, 7, 8, 9]],
    )
