import pytest
from pytest import approx

from profagent._probe.schema import Garbage
from sampled import FORWARD_PASS, library, own
from synthetic import (
    first_finding,
    logged,
    savings,
)


def test_called_collections_have_their_line_and_explain_the_host_code():
    garbage = Garbage(100, 6.0, 100, 6.0, list(own("train:40")))
    found = logged(
        log={"garbage": garbage}, stacks={library("gc_helper.py", "run") + own("train:40"): 6, FORWARD_PASS: 4}
    )
    assert savings(found) == {"garbage_collection": approx(0.6, abs=0.01)}
    assert first_finding(found)["where"]["line"] == 40


@pytest.mark.parametrize(("backend", "share"), [("gloo", 1 - 0.85**4), ("", 0.15)])
def test_automatic_ones_add_up_over_ranks_that_wait_for_each_other(backend, share):
    assert savings(logged(ranks=4, log={"garbage": Garbage(100, 1.5)}, backend=backend)) == {
        "garbage_collection": approx(share, abs=0.01)
    }


def test_a_few_cost_nothing():
    assert savings(logged(log={"garbage": Garbage(100, 0.3)})) == {}
