from pytest import approx

from synthetic import (
    costs,
    report_on,
    run_evidence,
    with_host_work,
)


def test_compiling_in_each_step_is_not_also_called_host_bound():
    assert costs(with_host_work("_compile.compile_inner (dynamo_timed)", 90_000).report()) == {"recompilation": None}


def test_compiling_in_the_step_log_has_a_cost(tmp_path):
    walls = [0.1 + 2 * (step % 20 == 0) for step in range(1, 201)]
    sightings = {step: [("compile", "model.py:3 in forward")] for step in range(20, 201, 20)}
    found = run_evidence(tmp_path, start_up=0, walls=walls, sightings=sightings)
    assert costs(report_on(found)) == {"recompilation": approx(0.5, abs=0.01)}
