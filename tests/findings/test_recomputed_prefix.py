import pytest
from pytest import approx

from profagent._probe.schema import Items
from sampled import FORWARD_PASS, library
from synthetic import first_finding, logged, savings


@pytest.mark.parametrize(
    ("length", "trains", "expected"),
    [
        (lambda step: 46 + step, False, {"recomputed_prefix": approx(0.98, abs=0.01)}),
        (lambda step: 1, False, {}),
        (lambda step: 46 + step**2, False, {}),
        (lambda step: 46 + step, True, {}),
    ],
    ids=["no cache", "a cache", "texts sorted by length", "a curriculum"],
)
def test_only_an_input_that_grows_by_one_token_outside_training_counts(length, trains, expected):
    items = [Items(step, 8, 8 * length(step), 0, 8 * length(step)) for step in range(2, 7)]
    assert savings(logged(log={"items": items}, stacks={FORWARD_PASS: 10}, trains=trains)) == expected


@pytest.mark.parametrize(("layer", "kept"), [("rnn", "Keep the state"), ("activation", "keys and values")])
def test_a_recurrent_model_keeps_its_state(layer, kept):
    items = [Items(step, 8, 8 * (46 + step), 0, 8 * (46 + step)) for step in range(2, 7)]
    stacks = {library(f"torch/nn/modules/{layer}.py", "forward") + FORWARD_PASS: 10}
    assert kept in first_finding(logged(log={"items": items}, stacks=stacks, trains=False))["fix"]
