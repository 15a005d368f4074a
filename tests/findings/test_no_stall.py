"""The headline where nothing large was found."""

from profagent._advice.words import hottest_in_library
from sampled import MODEL, library, own
from synthetic import GpuTrace, logged, report_on


def test_the_python_between_operators_is_not_counted_as_their_work():
    def step(trace):
        for _ in range(100):
            trace.work(50, "aten::mm")
            trace.host += 50

    headline = GpuTrace().steps(step).report()["headline"]
    assert headline == "No large stall: operators run for 50% of the time. The costliest work is aten::mm (50%)."


def test_no_library_is_named_where_the_user_s_line_does_the_work():
    assert hottest_in_library(logged(stacks={own("<module>:4"): 9}).profile.steps) == ""


def test_the_hottest_function_of_a_library_s_model_is_named():
    fit = library("topics/api.py", "fit") + own("<module>:4")
    stacks = {library("topics/transport.py", "iterate") + MODEL + fit: 6, MODEL + fit: 4}
    assert (
        "60% of the forward pass is spent in iterate, at topics/transport.py:1"
        in report_on(logged(stacks=stacks))["headline"]
    )
