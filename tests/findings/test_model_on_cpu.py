import pytest
from pytest import approx

from sampled import FORWARD_PASS
from synthetic import (
    first_finding,
    logged,
    savings,
)


@pytest.mark.parametrize(
    ("device", "gpu", "expected"), [("cpu", True, {"model_on_cpu": approx(0.9)}), ("cpu", None, {}), ("cuda", True, {})]
)
def test_it_takes_a_gpu_that_the_job_could_use(device, gpu, expected):
    assert savings(logged(stacks={FORWARD_PASS: 10}, model_device=device, gpu_at_hand=gpu)) == expected


def test_a_cpu_build_is_named():
    found = logged(stacks={FORWARD_PASS: 10}, model_device="cpu", gpu_at_hand=True, torch="2.13.0+cpu")
    assert "built without GPU support" in first_finding(found)["fix"]
