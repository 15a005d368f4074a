import pytest

from sampled import BACKWARD_PASS, FORWARD_PASS
from synthetic import GpuTrace, first_finding, logged, savings, with_kernel

INDEXING = "void indexing_backward_kernel<float, 4>(long const*)"


def test_the_kernel_is_named_without_a_cost():
    finding = first_finding(with_kernel(INDEXING, 60_000))
    assert (finding["title"], finding["lost_share"]) == ("indexing_backward_kernel takes 75% of a step", None)
    assert "index_select" in finding["fix"]


def test_an_operator_on_a_cpu():
    trace = GpuTrace().steps(lambda t: (t.work(7000, "aten::sort"), t.work(3000, "aten::mm")))
    assert first_finding(trace)["title"] == "aten::sort takes 70% of a step"


@pytest.mark.parametrize(("distortion", "rules"), [(1.05, ["slow_kernel"]), (2.2, [])])
def test_an_operator_that_recording_may_have_slowed_is_not_blamed(distortion, rules):
    run = logged(GpuTrace().steps(lambda t: (t.work(5500, "aten::fill_"), t.work(4500, "aten::mm"))))
    run.distortion = distortion
    assert list(savings(run)) == rules


@pytest.mark.parametrize(("forward", "line"), [(8, 20), (5, None)])
def test_a_line_is_given_only_if_it_takes_about_as_long_as_the_operator(forward, line):
    trace = GpuTrace().steps(lambda t: (t.work(8000, "aten::_linalg_svd"), t.work(2000, "aten::mm")))
    finding = first_finding(logged(trace, stacks={FORWARD_PASS: forward, BACKWARD_PASS: 10 - forward}))
    assert (finding["where"] and finding["where"]["line"]) == line and ("stack" in finding["fix"]) == (not line)
    assert "compile" not in finding["fix"]


def test_it_follows_a_large_finding_with_a_cost():
    trace = GpuTrace().steps(lambda t: (t.launch(5000, INDEXING), t.launch(4000, "ampere_sgemm_nn")))
    assert list(savings(trace)) == ["fp32_without_tensor_cores", "slow_kernel"]
