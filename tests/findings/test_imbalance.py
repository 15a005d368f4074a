import pytest
from pytest import approx

from profagent._measure.summary import Split, Step
from profagent._probe.schema import CpuUse, Items
from synthetic import (
    GpuTrace,
    healthy,
    logged,
    savings,
)


def taking_turns(on_device, inputs_differ, queued=3.0):
    def items(rank):
        return {
            "cpu": CpuUse(90, 10.0, 5.0, 5.0, queued),
            "items": [Items(n, 8, 0, 0, 900 if inputs_differ and n % 2 == rank else 100) for n in range(10)],
        }

    found = logged(GpuTrace().steps(healthy if on_device else lambda t: t.work(20_000, "aten::mm")), ranks=2, log=items)
    for rank, summary in enumerate(found.ranks):
        splits = [Split(compute=20) if n % 2 == rank else Split(compute=2, communication=18) for n in range(4)]
        summary.steps = [Step(n, 20, split) for n, split in enumerate(splits)]
    return found


@pytest.mark.parametrize("on_device", [True, False])
def test_a_late_rank_that_changes(on_device):
    assert savings(taking_turns(on_device, inputs_differ=True)) == {"imbalance": approx(0.45, abs=0.01)}


def test_equal_inputs_on_a_shared_cpu_are_noise():
    assert savings(taking_turns(on_device=False, inputs_differ=False)) == {}
    assert savings(taking_turns(on_device=False, inputs_differ=False, queued=0.1)) == {
        "imbalance": approx(0.45, abs=0.01)
    }
