import pytest
from msgspec.structs import replace
from pytest import approx

from profagent._probe.schema import Items, Loader
from sampled import FORWARD_PASS, MODEL, SampledJob, library, own
from synthetic import GpuTrace, first_finding, logged, savings


def serving(rows, width=1024, stacks=None, host_us=0, **facts):
    shapes = {"Input Dims": [[rows, width], [width, width]], "Input type": ["float"] * 2}

    def step(trace):
        with trace.inside("aten::mm", **shapes):
            trace.host += 10_000
        trace.host += host_us

    items = [Items(step, 1, 0, 0, rows * width) for step in range(5)]
    return logged(
        GpuTrace().steps(step), log={"items": items}, stacks=stacks or {FORWARD_PASS: 1}, micro_batches=1, **facts
    )


def test_one_row_only_reads_the_weights():
    assert savings(serving(1)) == {"one_at_a_time": approx(0.94, abs=0.03)}


def test_a_library_s_work_around_each_call_counts_and_the_user_s_other_work_does_not():
    encode = library("encoders/model.py", "encode") + own("embed:12")
    assert savings(serving(1, stacks={MODEL + encode: 1, encode: 1}))["one_at_a_time"] == approx(0.94, abs=0.03)
    assert "one_at_a_time" not in savings(serving(1, stacks={MODEL + encode: 1, own("embed:13"): 1}))


def test_a_library_that_trains_without_a_loader_may_have_no_batches_to_enlarge():
    fit = library("inference/svi.py", "step") + own("fit:12")
    assert "one_at_a_time" not in savings(serving(1, stacks={MODEL + fit: 1}, trains=True))
    assert "one_at_a_time" in savings(serving(1, trains=True))


@pytest.mark.parametrize(("calls", "rules"), [(32, ["many_calls"]), (2, [])])
def test_a_solver_that_calls_a_small_model_many_times_is_asked_for_fewer(calls, rules):
    solve = library("solvers/adaptive.py", "integrate") + own("fit:12")
    run = serving(1, stacks={MODEL + solve: 1}, trains=True)
    run.logs[0].facts.micro_batches = calls
    assert list(savings(run)) == rules


@pytest.mark.parametrize(("rows", "steps", "advice"), [(8, 499, "from 8 to 64"), (8, 100, None), (1024, 499, None)])
def test_a_batch_of_several_rows_can_still_be_bound_by_reading_the_weights(rows, steps, advice):
    run = serving(rows, walls=[0.011] * steps, trains=False)
    run.logs[0].log.items = [Items(1, rows, 0, 0, rows * 1024)]
    assert advice in first_finding(run)["fix"] if advice else savings(run) == {}


@pytest.mark.parametrize("padding", [0, 400])
def test_a_larger_batch_in_training_must_not_hold_more_padding(padding):
    run = tiny_model(trains=True, batch_size=32)
    run.logs[0].log.items = [Items(1, 32, 1000 - padding, padding, 1000)]
    assert ("like length" in first_finding(run)["fix"]) == bool(padding)


def test_a_long_operator_whose_shapes_tell_nothing_is_work_too():
    run = serving(1)
    run.ranks[0].operators.append(replace(run.ranks[0].operators[0], name="aten::scatter_add_"))
    assert "one_at_a_time" not in savings(run)


def test_one_long_sequence_is_work_enough():
    assert savings(serving(2048)) == {}


def test_one_short_sentence_is_not():
    assert savings(serving(24))["one_at_a_time"] == approx(0.55, abs=0.05)


def tiny_model(epochs=1, stacks=None, **facts):
    def step(trace):
        for name in ("add", "mul", "relu", "sub") * 50:
            trace.work(10, f"aten::{name}")

    log = {"items": [Items(1, 32, 0, 0, 320)], "loaders": [Loader([], 0, False, False, epochs, 1000)]}
    return logged(
        GpuTrace().steps(step), 1, 1, [0.002] * 1000, log, stacks or {FORWARD_PASS: 2}, micro_batches=1, **facts
    )


def test_a_tiny_model_on_cpus_wants_larger_batches_unless_it_trains_on_all_of_its_data():
    assert savings(tiny_model(trains=False)) == {"small_batch": approx(0.97, abs=0.02)}
    assert savings(tiny_model(trains=True, batch_size=32)) == {"small_batch": approx(0.75, abs=0.02)}
    assert savings(tiny_model(trains=True)) == {"small_batch": approx(0.75, abs=0.02)}
    assert savings(tiny_model(trains=True, epochs=1000)) == {}


def test_inputs_of_unequal_lengths_must_be_sorted_before_they_are_batched():
    run = serving(1)
    run.logs[0].facts.trains = False
    run.logs[0].log.items = [Items(1, 1, length, 0, length) for length in (8, 10, 12, 60)]
    assert first_finding(run)["fix"].startswith("First sort the inputs by length")
    assert "torch.stack" not in first_finding(run)["fix"] and "pad_sequence" in first_finding(run)["fix"]


def test_a_library_that_calls_a_layer_once_does_not_call_the_model():
    loading = MODEL + library("transformers/modeling_utils.py", "from_pretrained") + own("load:3")
    assert "torch.stack" in first_finding(serving(1, stacks={loading: 0.01, FORWARD_PASS: 1}, trains=False))["fix"]


def test_generate_has_no_batch_size():
    generate = library("transformers/generation/utils.py", "GenerationMixin.generate") + own("answer:12")
    assert "Give generate() 32 inputs" in first_finding(serving(1, stacks={MODEL + generate: 1}, trains=False))["fix"]


def test_the_batch_that_is_advised_fits_the_device():
    assert "Stack 4 inputs" in first_finding(serving(1, device_bytes=80, peak_device_bytes=15))["fix"]


def test_the_loader_s_batch_counts_where_each_item_is_many_rows():
    run = tiny_model(trains=True, batch_size=32)
    run.logs[0].log.items = [Items(1, 960, 0, 0, 9600, 32)]
    assert "batch_size=128" in first_finding(run)["fix"]


def test_the_user_s_own_loop_over_many_small_calls_can_be_one_call():
    run = tiny_model(trains=True)
    run.logs[0].log.loaders, run.logs[0].log.items, run.logs[0].facts.micro_batches = [], [Items(1, 500, 0, 0, 500)], 50
    assert (list(savings(run)), "torch.vmap" in first_finding(run)["fix"]) == (["many_calls"], True)


def test_on_cpus_only_a_few_large_images_make_a_batch():
    run = serving(1, trains=False)
    run.logs[0].log.items = [Items(1, 1, 0, 0, 3 * 224 * 224)]
    assert "Stack 4 inputs" in first_finding(run)["fix"]


def test_a_batch_does_not_share_the_activations_that_a_convolution_moves():
    run = serving(1, trains=False)
    (product,) = run.ranks[0].work.operators
    product.filter_bytes = product.bytes / 1000
    assert savings(run) == {}


def test_the_code_beside_a_transform_is_no_part_of_the_model_s_call():
    resize = library("vision/transforms.py", "resize") + own("prepare:5")
    stacks = {FORWARD_PASS: 6, MODEL + own("prepare:5"): 0.2, resize: 3.8}
    assert savings(serving(1, stacks=stacks, host_us=6600, trains=False))["one_at_a_time"] < 0.62


@pytest.mark.parametrize(("trains", "is_found"), [(False, True), (True, False)])
def test_a_modest_gain_is_advised_only_where_the_results_stay_the_same(trains, is_found):
    run = serving(64, walls=[0.01] * 600, trains=trains, inputs_change=True)
    run.logs[0].log.items = [Items(1, 64, 0, 0, 64 * 1024)]
    assert ("small_batch" in savings(run)) == is_found


@pytest.mark.parametrize(("passes", "loaded"), [(1, 4), (4, 4), (4, 1)])
def test_calls_for_one_backward_pass_or_for_one_batch_are_no_accumulation(passes, loaded):
    run = tiny_model(trains=True, batch_size=32)
    log, run.logs[0].facts.micro_batches = run.logs[0].log, 4
    log.items, log.loaders[0].batches = [Items(1, 4 * 32, 0, 0, 1000, 32)], 1000 * loaded
    log.buckets = [each._replace(passes=passes * each.steps) for each in log.buckets]
    assert ("accumulating 4 batches in a step to 1" in first_finding(run)["fix"]) == (passes == loaded)


def test_rows_of_one_length_need_no_padding_whatever_their_last_values():
    run = serving(1, batch_size=1, trains=True)
    run.logs[0].log.items = [Items(1, 1, 1024 - run_of_one, run_of_one, 1024) for run_of_one in (0, 2, 0)]
    assert first_finding(run)["fix"].startswith("Set batch_size=32 in the DataLoader. Check")


@pytest.mark.parametrize(
    ("loop", "words"), [((), "Raise the batch size"), (library("flows/fit.py", "fit"), "A library")]
)
def test_a_library_makes_the_batches_only_if_it_runs_the_loop(loop, words):
    line = loop + own("train:20")
    stacks = {MODEL + library("flows/core.py", "loss") + line: 1, library("torch/autograd/graph.py", "run") + line: 1}
    run = tiny_model(trains=True, inputs_change=True, stacks=stacks)
    run.logs[0].log.loaders = []
    assert first_finding(run)["fix"].startswith(words)


@pytest.mark.parametrize(("around_backward", "caller", "line"), [(False, "A library", 34), (True, "A loop", 21)])
def test_a_library_that_calls_the_user_s_function_is_a_solver_unless_it_runs_the_loop(around_backward, caller, line):
    solving = library("solvers/base.py", "integrate") + own("main:34")
    backward = library("torch/autograd/graph.py", "run") + (solving if around_backward else own("main:37"))
    run = serving(1, stacks={MODEL + own("drift:21") + solving: 1, backward: 1}, trains=True)
    run.logs[0].facts.micro_batches, run.logs[0].log.items = 64, [Items(1, 64 * 256, 0, 0, 64 * 256)]
    finding = first_finding(run)
    assert finding["title"].startswith(f"{caller} calls the model 64 times") and finding["where"]["line"] == line


def test_a_first_dimension_that_always_changes_is_no_batch():
    run = tiny_model(trains=False)
    run.logs[0].log.items = [Items(step, 2800 - step, 0, 0, 8400) for step in range(10)]
    assert savings(run) == {}


@pytest.mark.parametrize(("batch_size", "line"), [(1, 7), (None, 20)])
def test_the_line_to_edit_is_the_loader_s_where_that_gives_the_single_items(batch_size, line):
    run = serving(1, batch_size=batch_size)
    run.logs[0].log.loaders = [Loader(own("main:7"), 0, False, False, 1, 100)]
    assert first_finding(run)["where"]["line"] == line


@pytest.mark.parametrize(("seconds", "is_advised"), [(0.2, True), (2.0, False)])
def test_on_cpus_no_batch_is_advised_where_large_calls_take_most_of_the_time(seconds, is_advised):
    job = SampledJob(trains=False)
    for _ in range(4):
        for _ in range(100):
            job.spend(0.01, FORWARD_PASS).train(1, 0.0)
        job.spend(seconds, MODEL + own("<module>:50", "train:19"))
    job.train(1, 0.0)
    job.facts.micro_batches, job.log.items = 1, [Items(1, 1, 0, 0, 128)]
    assert ("one_at_a_time" in [rule for rule, _, _ in job.findings()]) == is_advised


@pytest.mark.parametrize(("rows", "width", "is_advised"), [(128 * 30, 256, False), (8, 2048, True)])
def test_a_larger_batch_shares_the_reading_of_weights_and_not_of_activations(rows, width, is_advised):
    def step(trace):
        shapes = [[width], [rows, width], [width, width]]
        with trace.inside("aten::addmm", **{"Input Dims": shapes, "Input type": ["float"] * 3}):
            trace.host += 10_000

    log = {"items": [Items(1, 8, 0, 0, 4 * rows)]}
    run = logged(GpuTrace().steps(step), 1, 1, [0.01] * 1000, log, {FORWARD_PASS: 10}, micro_batches=1, trains=False)
    assert ("small_batch" in savings(run)) == is_advised
