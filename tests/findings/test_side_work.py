import pytest

from profagent._probe.sampler import NATIVE, PYTHON
from sampled import FORWARD_PASS, MODEL, SampledJob, library, own
from synthetic import first_finding, logged, report_on, savings

FIT = library("framework/loop.py", "fit") + own("<module>:50")


@pytest.mark.parametrize(
    ("stack", "rule"),
    [
        (library("framework/callbacks/progress.py", "Bar.on_batch_end") + FIT, "progress_bar"),
        (library("torch/distributions/constraints.py", "_Real.check") + MODEL[1:] + FIT, "argument_checks"),
        (library("torchmetrics/classification/auroc.py", "AUROC.compute") + MODEL[1:] + FIT, "metrics"),
    ],
)
def test_what_can_be_turned_off_is_named_once(stack, rule):
    assert savings(logged(stacks={MODEL + FIT: 7, stack: 3})) == {rule: pytest.approx(0.3, abs=0.01)}


@pytest.mark.parametrize("file", ["monai/data/meta_tensor.py", "torch/utils/_device.py"])
def test_only_the_python_around_a_wrapped_operator_is_its_cost(file):
    wrapped = library(file, "Wrapper.__torch_function__") + FORWARD_PASS
    found = savings(SampledJob().train(100, seconds=0.03, also=(0.02, wrapped, PYTHON)).evidence())
    assert not savings(SampledJob().train(100, seconds=0.03, also=(0.02, wrapped, NATIVE)).evidence())
    assert found == {"wrapped_operators": pytest.approx(0.4, abs=0.01)}


def test_a_bar_around_the_work_is_not_charged_with_it():
    bar = library("tqdm/std.py", "tqdm.__iter__") + own("train:18")
    assert "progress_bar" not in savings(logged(stacks={FORWARD_PASS: 5, library("rows/read.py", "read") + bar: 5}))


def test_a_library_s_own_iterator_makes_batches():
    stacks = {MODEL + FIT: 7, library("framework/fetchers.py", "Fetcher.__next__") + FIT: 3}
    assert "caches prepared data" in first_finding(logged(stacks=stacks))["fix"]


def test_a_library_s_loop_gets_its_general_advice_once():
    stacks = {MODEL + FIT: 4} | {library("framework/work.py", name) + FIT: 3 for name in ("gather", "check")}
    assert [each["rule"] for each in report_on(logged(stacks=stacks))["findings"]] == ["host_code"]


def test_nobody_is_told_to_rewrite_a_framework():
    stacks = {MODEL + FIT: 7, library("framework/metrics.py", "update") + FIT: 3}
    assert "Look for an option" in first_finding(logged(stacks=stacks))["fix"]
