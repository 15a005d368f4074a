from pytest import approx

from sampled import BACKWARD_PASS, FORWARD_PASS, MODEL, own
from synthetic import logged, savings

STACKS = {FORWARD_PASS: 2, BACKWARD_PASS: 4, MODEL + own("<module>:50", "train:23", "test:4"): 4}


def test_a_tenth_of_the_evaluations_stays():
    assert savings(logged(stacks=STACKS, log={"evaluates_at": own("train:23")[0]})) == {
        "pauses": approx(0.36, abs=0.01)
    }


def test_a_line_that_also_trains_is_no_evaluation():
    assert savings(logged(stacks=STACKS, log={"evaluates_at": own("<module>:50")[0]})) == {}
