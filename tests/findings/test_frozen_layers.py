import pytest

from profagent._probe.schema import Loader
from sampled import FORWARD_PASS, library, own
from synthetic import GpuTrace, logged, savings


@pytest.mark.parametrize(
    ("function", "is_found"), [("RandomSampler.__iter__", True), ("RandomResizedCrop.forward", False)]
)
@pytest.mark.parametrize("trained", [10, 0], ids=["one model", "an encoder that is called before its head"])
def test_a_random_order_is_no_random_input(function, is_found, trained):
    def step(trace):
        with trace.inside("aten::mm", **{"Input Dims": [[1024, 1024]] * 2, "Input type": ["float"] * 2}):
            trace.host += 10_000

    stacks = {FORWARD_PASS: 1, library("rows/read.py", function) + own("train:18"): 0.01}
    facts = {"trains": True, "unlearned_parameters": 1000, "trained_parameters": trained}
    run = logged(GpuTrace().steps(step), log={"loaders": [Loader([], 0, False, False, 4, 100)]}, stacks=stacks, **facts)
    assert savings(run) == ({"frozen_layers": pytest.approx(0.75, abs=0.02)} if is_found else {})
