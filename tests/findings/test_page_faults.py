import pytest

from profagent._probe.schema import CpuUse, Loader
from synthetic import first_finding, logged, savings

IN_THE_MODEL = (("/lib/site-packages/torch/nn/modules/module.py", 1, "_call_impl"), ("/home/ada/train.py", 9, "fit"))


@pytest.mark.parametrize(("system", "expected"), [(4, {"page_faults": pytest.approx(0.4, abs=0.01)}), (0.3, {})])
def test_time_in_the_kernel_is_no_work_of_the_model_s(system, expected):
    use = CpuUse(steps=100, wall=10, user=10 - system, running=10, system=system)
    assert savings(logged(log={"cpu": use}, stacks={IN_THE_MODEL: 10})) == expected


def test_time_in_the_kernel_without_faults_is_not_blamed_on_memory():
    use = CpuUse(steps=100, wall=10, user=6, running=10, system=4, faults=1000)
    assert savings(logged(log={"cpu": use}, stacks={IN_THE_MODEL: 10})) == {}


@pytest.mark.parametrize(("seconds", "rules"), [(3, ["page_faults"]), (0.1, [])])
def test_one_step_tells_if_it_is_a_long_one(seconds, rules):
    use = CpuUse(steps=1, wall=seconds, user=0.6 * seconds, running=seconds, system=0.4 * seconds)
    assert list(savings(logged(log={"cpu": use}, stacks={IN_THE_MODEL: 10}))) == rules


@pytest.mark.parametrize(
    ("early_faults", "faults", "found"), [(8000, 60_000, {"page_faults": None}), (8000, 9000, {}), (100, 60_000, {})]
)
def test_faults_that_a_window_made_rare_are_still_reported(early_faults, faults, found):
    early = CpuUse(steps=2, wall=0.04, running=0.04, system=0.024, faults=early_faults)
    use = CpuUse(steps=100, wall=10, user=10, running=10, system=0.03, faults=faults)
    assert savings(logged(log={"cpu": use, "early_cpu": early}, stacks={IN_THE_MODEL: 10})) == found


@pytest.mark.parametrize(("persistent", "epochs", "said"), [(False, 5, True), (True, 5, False), (False, 1, False)])
def test_workers_must_stay_before_memory_is_kept(persistent, epochs, said):
    use, loader = (
        CpuUse(steps=100, wall=10, user=6, running=10, system=4),
        Loader([], 2, False, persistent, epochs, 100),
    )
    finding = first_finding(logged(log={"cpu": use, "loaders": [loader]}, stacks={IN_THE_MODEL: 10}))
    assert finding["fix"].startswith("First give the loaders persistent_workers=True") == said
