import pytest
from pytest import approx

from profagent._probe import frames
from profagent._probe.schema import Garbage
from sampled import FORWARD_PASS, MODEL, SampledJob, library, own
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


def test_a_long_call_explains_the_pause_whatever_its_samples_show():
    job = SampledJob()
    for _ in range(5):
        job.train(50).spend(2.0, MODEL + own("train:41"))
    found = job.train(20).evidence()
    found.logs[0].log.garbage = Garbage(270, 10.0, 5, 10.0, list(own("train:40")))
    assert list(savings(found)) == ["garbage_collection"]


def test_an_optimizer_s_way_around_dynamo_is_no_call_of_the_model():
    wrappers = library("torch/_dynamo/eval_frame.py", "_fn") + library("torch/_compile.py", "inner")
    assert frames.activity(library("torch/optim/optimizer.py", "zero_grad") + wrappers) == frames.OPTIMIZER
