"""Which of a library's arguments a fix names."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from profagent._advice import options
from profagent._ship import library_options
from sampled import LIBRARY, SCRIPT
from synthetic import logged

PATH = LIBRARY + "fitting/loop.py"
SOURCE = """@dataclass
class Base:
    optimizer_params: dict = None
    def fit(self, x, training_batch_size=64, *, val_batch_size=8):
        return _batches(x)
    def _epoch(self, batch_size=1):
        return split(self, 2)
def split(rows, batch_size):
    return Layer()(rows)
class Layer:
    def __init__(self, cached=False, batch_size=4):
        pass
    def forward(self, x, cache=None):
        return x
def _batches(x, num_workers=0):
    return x
"""


def named(kind, *lines):
    """The lines are those of a stack, outermost first."""
    evidence = logged()
    evidence.profile.options = library_options.in_file(PATH, SOURCE.splitlines())
    stack = [*((PATH, each, "f") for each in reversed(lines)), (SCRIPT, 1, "<module>")]
    return [(each.owner, each.name) for each in options.on(evidence, kind, stack)]


@pytest.mark.parametrize(
    ("kind", "lines", "expected"),
    [
        ("batch", (5, 14), [("Base.fit", "training_batch_size")]),
        ("evaluation batch", (5,), [("Base.fit", "val_batch_size")]),
        ("optimizer", (7,), [("Base", "optimizer_params")]),
        ("batch", (7, 9), []),
        ("workers", (5, 16), []),
        ("cache", (14,), [("Layer", "cached")]),
    ],
    ids=["the outermost", "by name only", "a dataclass", "handed on", "private", "only a switch takes True"],
)
def test_the_argument_that_the_user_can_give(kind, lines, expected):
    assert named(kind, *lines) == expected


def test_only_libraries_that_took_time_or_made_something_are_read():
    busy, rare, maker = ((LIBRARY + f"fitting/{name}.py", 1, "f") for name in ("busy", "rare", "maker"))
    others = [(LIBRARY + "torch/nn/functional.py", 1, "f"), (SCRIPT, 1, "main")]
    assert library_options.frames_to_read([([busy, *others], 10.0), ([rare], 0.01)], [[maker]]) == {busy, maker}


@given(
    st.lists(st.sampled_from([*SOURCE.splitlines(), "\0", "\ufeff", "(" * 300, "class _:", "async def f(bs=1, /): 0"]))
)
def test_any_file_gives_options_inside_itself(lines):
    assert all(0 < each.first <= each.last <= len(lines) for each in library_options.in_file(PATH, lines))
