import pytest
from pytest import approx

from profagent._probe.schema import Items
from profagent._records.summary import ItemLoop, Work
from sampled import BACKWARD_PASS, MODEL, library, own
from synthetic import GpuTrace, first_finding, logged, savings


def loop(trace, calls=2500):
    for _ in range(calls):
        trace.work(3, "aten::dot")
        trace.host += 1
    trace.work(1000, "aten::mm")


def test_a_loop_in_the_model_is_charged_with_its_backward_pass():
    stacks = {own("pairs:18") + MODEL[1:] + own("train:20"): 3, BACKWARD_PASS: 5, MODEL + own("train:19"): 2}
    finding = first_finding(logged(GpuTrace().steps(loop, 3), stacks=stacks))
    assert (finding["title"], finding["where"]["line"]) == ("A Python loop calls 2,501 tiny operators a step", 18)
    assert finding["step_share"] == approx(0.8, abs=0.01)


def test_a_small_model_and_an_operator_s_own_loop_are_no_such_loop():
    def recurrent(trace):
        with trace.inside("aten::gru"):
            loop(trace)

    assert savings(GpuTrace().steps(loop, 3)) == {"tiny_operators": approx(0.91, abs=0.01)}
    for step in (recurrent, lambda trace: loop(trace, 500)):
        assert "tiny_operators" not in savings(GpuTrace().steps(step, 3))


def test_nobody_is_told_to_vectorise_a_library_s_loop_as_if_it_were_their_own():
    stacks = {library("curves/roc.py", "per_class") + MODEL[1:] + library("curves/api.py", "roc") + own("train:20"): 9}
    finding = first_finding(logged(GpuTrace().steps(loop, 3), stacks=stacks))
    assert finding["lost_share"] is None and "in per_class, at curves/roc.py:1" in finding["message"]


def test_a_loop_that_calls_the_whole_model_is_told_to_batch_its_inputs():
    found = logged(GpuTrace().steps(loop, 3), stacks={MODEL + own("train:20"): 9}, micro_batches=100)
    assert first_finding(found)["fix"].startswith("It calls the model 100 times. Batch those inputs")


@pytest.mark.parametrize(("in_operators", "is_found"), [(True, True), (False, False)])
def test_a_loop_over_items_is_not_blamed_for_another_library_s_work_on_each(in_operators, is_found):
    def step(trace):
        for _ in range(1600):
            trace.work(50 if in_operators else 5, "aten::dot")
            trace.host += 5 if in_operators else 50

    stacks = {own("<module>:50", "train:19", "match:6"): 9, MODEL + own("<module>:50", "train:20"): 1}
    run = logged(GpuTrace().steps(step, 3), stacks=stacks, log={"items": [Items(2, 16, 0, 0)]}, batch_size=16)
    run.usable[0].work = Work(flops=0, format_of_most="", operators=[], item_loops=[ItemLoop(16, 0.9, 0.0)])
    assert ("one by one" in first_finding(run)["title"]) == is_found
