from pytest import approx

from profagent._probe.evaluations import Evaluations
from sampled import BACKWARD_PASS, FORWARD_PASS, MODEL, own
from synthetic import logged, savings

STACKS = {FORWARD_PASS: 2, BACKWARD_PASS: 4, MODEL + own("<module>:50", "train:23", "test:4"): 4}


def test_a_tenth_of_the_evaluations_stays():
    assert savings(logged(stacks=STACKS, log={"evaluates_at": own("train:23")[0]})) == {
        "pauses": approx(0.36, abs=0.01)
    }


def test_a_line_that_also_trains_is_no_evaluation():
    assert savings(logged(stacks=STACKS, log={"evaluates_at": own("<module>:50")[0]})) == {}


def test_an_input_of_zeros_is_no_sign_of_the_same_data():
    def is_seen_again(checksum):
        evaluations = Evaluations()
        evaluations.trained()
        evaluations.called(1, checksum)
        return evaluations.called(2, checksum) is not None

    assert is_seen_again(3.5) and not is_seen_again(0.0)
