import pytest
from pytest import approx

from profagent._probe.schema import Items
from sampled import FORWARD_PASS
from synthetic import (
    logged,
    savings,
)


@pytest.mark.parametrize(("padding", "expected"), [(700, {"padding": approx(2 / 3, abs=0.01)}), (200, {})])
def test_the_saving_leaves_the_padding_that_grouped_batches_have(padding, expected):
    items = [Items(step, 8, 1000 - padding, padding, 1000) for step in range(5)]
    assert savings(logged(log={"items": items}, stacks={FORWARD_PASS: 10})) == expected
