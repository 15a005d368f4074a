"""Steps that the job marks itself."""

import pytest
from pytest import approx

from synthetic import GpuTrace, waiting_step


@pytest.mark.parametrize(
    ("name", "steps"),
    [
        (name, 6)
        for name in (
            "step {}",
            "Iteration #{} of 6",
            "train/iter_{}",
            "epoch 0 batch {}",
            "TrainStep{}",
            "train_step",
            "step[DECODE bs={}]",
        )
    ]
    + [(name, 0) for name in ("layer {}", "timestep_embedding", "lr_scheduler.step", "load batch {}", "filter{}")],
)
def test_ranges_named_like_steps_are_steps(name, steps):
    (rank,) = GpuTrace().steps(waiting_step, name=name).report()["ranks"]
    assert (rank["steps"], rank["step_ms"]) == (steps, approx(20.1, abs=0.1) if steps else None)


def test_the_series_that_holds_the_work_gives_the_steps():
    def step(trace):
        trace.work(50, "log step 1", "user_annotation")
        trace.steps(waiting_step, 2, "batch {}")

    assert GpuTrace().steps(step, 4, "iteration {}").report()["ranks"][0]["steps"] == 4
