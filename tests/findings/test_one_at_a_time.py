from pytest import approx

from profagent._probe.schema import Items
from sampled import FORWARD_PASS, MODEL, library, own
from synthetic import GpuTrace, logged, savings


def serving(rows, width=1024, stacks=None):
    shapes = {"Input Dims": [[rows, width], [width, width]], "Input type": ["float"] * 2}

    def step(trace):
        with trace.inside("aten::mm", **shapes):
            trace.host += 10_000

    items = [Items(step, 1, 0, 0, rows * width) for step in range(5)]
    return logged(GpuTrace().steps(step), log={"items": items}, stacks=stacks or {FORWARD_PASS: 1}, micro_batches=1)


def test_one_row_only_reads_the_weights():
    assert savings(serving(1)) == {"one_at_a_time": approx(0.9, abs=0.03)}


def test_a_library_s_work_around_each_call_counts_and_the_user_s_other_work_does_not():
    encode = library("encoders/model.py", "encode") + own("embed:12")
    assert savings(serving(1, stacks={MODEL + encode: 1, encode: 1}))["one_at_a_time"] == approx(0.9, abs=0.03)
    assert "one_at_a_time" not in savings(serving(1, stacks={MODEL + encode: 1, own("embed:13"): 1}))


def test_one_long_sequence_is_work_enough():
    assert savings(serving(2048)) == {}
