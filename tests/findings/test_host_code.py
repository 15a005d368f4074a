from functools import partial

import pytest
from pytest import approx

from profagent._probe.sampler import IDLE, NATIVE, PYTHON
from profagent._probe.step_samples import DEVICE_BUSY, DEVICE_IDLE
from profagent._records.archived import PrivateTexts
from profagent._spool import samples
from sampled import BACKWARD, BACKWARD_PASS, FORWARD_PASS, MODEL, SAVE, SCRIPT, SampledJob, library, own
from synthetic import DOWNLOAD, GEMM, GpuTrace, first_finding, logged, report_on, savings

DECODE = own("<module>:50", "train:19", "decode:4", "<listcomp>:5")


@pytest.mark.parametrize(
    ("stack", "state", "cause"),
    [
        (DECODE, PYTHON, "host"),
        (library("PIL/Image.py", "resize") + DECODE, NATIVE, "host"),
        (library("torch/utils/tensorboard/writer.py", "add_image") + DECODE, IDLE, "logging"),
    ],
)
def test_the_user_s_function_that_takes_much_of_a_step_is_named(stack, state, cause):
    job = SampledJob().train(100, also=(0.02, stack, state))
    assert job.findings() == [("host_code", cause, "decode:5")]
    report = job.report()
    assert report["findings"][0]["step_share"] == approx(0.4, abs=0.01)
    assert [(each["line"], round(each["share"], 2)) for each in report["lines"]] in (
        [(5, 0.4), (21, 0.4), (20, 0.2)],
        [(21, 0.4), (5, 0.4), (20, 0.2)],
    )


def test_a_solver_is_not_told_to_use_tensors():
    solving = library("scipy/sparse/linalg/_dsolve/linsolve.py", "spsolve") + own("forward:9") + MODEL[1:]
    (finding,) = SampledJob().train(100, also=(0.02, solving + own("train:20"), NATIVE)).report()["findings"]
    assert "another method" in finding["fix"]


def test_native_code_between_the_model_and_backward_may_be_the_loss():
    loss = own("<module>:50", "train:20", "distance:4")
    assert SampledJob().train(100, also=(0.02, loss, NATIVE)).findings() == []
    assert SampledJob().train(100, also=(0.02, DECODE, NATIVE)).findings() == [("host_code", "host", "decode:5")]


def test_a_library_that_calls_forward_itself_runs_the_model():
    kernel = library("kernels/rbf.py", "RBF.forward") + own("<module>:50", "train:19", "decode:4")
    assert SampledJob().train(100, also=(0.02, kernel, NATIVE)).findings() == []


@pytest.mark.parametrize(
    ("seconds", "verdict", "findings"),
    [(0.001, "no large stall", 0), (0.002, "no large stall", 1), (0.005, "findings", 1)],
)
def test_a_small_cost_is_named_without_an_alarm(seconds, verdict, findings):
    report = SampledJob().train(400, also=(seconds, DECODE, PYTHON)).report()
    assert (report["verdict"], len(report["findings"])) == (verdict, findings)


def test_a_job_that_a_logger_s_sweep_runs_is_not_all_logging():
    sweep = own("trial:7") + library("wandb/agents/pyagent.py", "run") + own("<module>:50")
    assert SampledJob().train(100, also=(0.02, sweep, PYTHON)).findings() == [("host_code", "host", "trial:7")]


def test_a_framework_that_saves_in_every_step_is_told_where_that_is_set():
    found = logged(stacks={SAVE + library("lightning/trainer.py", "Trainer.fit") + own("main:36"): 6, FORWARD_PASS: 4})
    found.profile.mentions = [("checkpoint", *own("main:33"))]
    finding = first_finding(found)
    assert (finding["title"], finding["where"]["line"]) == ("Each step spends 60% of its time saving checkpoints", 33)
    assert finding["message"].endswith("The time passes at train.py:36 in main.")


def test_a_function_that_waits_in_every_step():
    reading = (("/usr/lib/python3.11/socket.py", 7, "readinto"), *own("<module>:50", "train:18", "download:9"))
    job = SampledJob().train(100, also=(0.03, reading, NATIVE))
    assert job.findings() == [("host_code", "waiting", "download:9")]


def test_a_package_s_own_file_is_named_with_its_folder():
    stacks = {FORWARD_PASS: 5, (("/home/ada/rows/__init__.py", 4, "decode"), *own("<module>:50", "train:18")): 5}
    assert first_finding(logged(stacks=stacks))["where"]["file"] == "rows/__init__.py"


def test_an_environment_and_the_library_s_work_around_it_are_one_finding():
    job, collecting = SampledJob(), own("<module>:50", "train:18")
    for _ in range(100):
        job.spend(0.01, library("agents/envs/common.py", "step") + collecting, PYTHON)
        job.train(1, also=(0.01, library("agents/collectors.py", "stack") + collecting, PYTHON))
    (finding,) = job.report()["findings"]
    assert "40% of its time collecting from environments" in finding["title"] and "make_vec" in finding["fix"]


def test_a_library_that_mostly_does_other_things_is_not_said_to_collect():
    job, loop = SampledJob(), own("<module>:50", "train:18")
    for _ in range(100):
        job.spend(0.003, library("agents/envs/common.py", "step") + loop, PYTHON)
        job.train(1, also=(0.03, library("agents/memory.py", "sample") + loop, PYTHON))
    assert "collecting" not in job.report()["findings"][0]["title"]


def test_beside_a_device_native_code_that_outlasts_the_backward_pass_is_no_loss():
    job = SampledJob().train(100, 0.003, also=(0.03, own("<module>:50", "train:20", "add_noise:7")))
    job.facts.accelerator = "cuda"
    assert job.findings()[0] == ("host_code", "host", "add_noise:7")


def test_a_library_s_own_hottest_line_is_named_with_what_it_calls():
    fit = library("ranker/model.py", "fit") + own("main:13")
    drawing = library("ranker/data.py", "draw") + fit
    stacks = {MODEL + fit: 4, library("scipy/sparse/index.py", "lookup") + drawing: 4, drawing: 2}
    message = first_finding(logged(stacks=stacks))["message"]
    assert message.endswith(
        "100% of that is spent in draw, at ranker/data.py:1, which calls scipy.sparse.index.lookup."
    )


RESIZE = library("torchvision/transforms/transforms.py", "Resize.forward") + MODEL[1:]


def test_decoding_and_transforms_are_one_finding_and_no_work_of_the_model():
    line = own("<module>:50", "train:19")
    finding = first_finding(
        logged(stacks={FORWARD_PASS: 4, RESIZE + line: 3, library("PIL/Image.py", "open") + line: 3})
    )
    assert "60% of its time in decoding and transforms" in finding["title"] and "once" in finding["fix"]


def test_a_transform_that_the_model_holds_is_its_work():
    assert savings(logged(stacks={FORWARD_PASS: 4, RESIZE + FORWARD_PASS: 6})) == {}


@pytest.mark.parametrize(
    ("path", "function"),
    [
        ("imageio/core.py", "write"),
        ("PIL/ImageDraw.py", "text"),
        ("transformers/image_processing_x.py", "post_process_x"),
    ],
)
def test_work_on_results_is_no_input(path, function):
    stacks = {FORWARD_PASS: 4, library(path, function) + own("train:22"): 6}
    assert function in first_finding(logged(stacks=stacks))["title"]


@pytest.mark.parametrize(("gap", "found"), [(60_000, {"host_code": approx(0.6, abs=0.02)}), (0, {})])
def test_native_code_at_a_line_is_no_operator_where_the_window_has_a_gap(gap, found):
    def step(trace):
        trace.work(100_000 - gap, "aten::mm")
        trace.host += gap

    assert savings(logged(GpuTrace().steps(step), stacks={FORWARD_PASS: 4, own("<module>:50", "train:20"): 6})) == found


@pytest.mark.parametrize(
    ("path", "words"), [("torch/nn/functional.py", "to the device before"), ("PIL/Image.py", "num_workers")]
)
def test_beside_a_device_tensors_are_transformed_there_and_images_in_workers(path, words):
    stacks = {FORWARD_PASS: 4, library(path, "resize") + RESIZE + own("<module>:50", "train:19"): 6}
    assert words in first_finding(logged(stacks=stacks, accelerator="cuda"))["fix"]


@pytest.mark.parametrize(("state", "words"), [(NATIVE, "use torch there"), (PYTHON, "Python loops")])
def test_beside_a_device_work_on_arrays_is_moved_there(state, words):
    job = SampledJob().train(100, also=(0.02, library("numpy/linalg.py", "norm") + DECODE, state))
    job.facts.accelerator = "cuda"
    assert words in job.report()["findings"][0]["fix"]


IN_FORWARD = own("forward:8", "neighbours:4") + MODEL[1:] + own("<module>:50", "train:20")


def test_numpy_in_a_forward_pass_is_no_work_of_the_model():
    job = SampledJob().train(100, also=(0.03, library("scipy/spatial/distance.py", "cdist") + IN_FORWARD))
    assert job.findings() == [("host_code", "host", "neighbours:4")]
    assert "torch's operators" in job.report()["findings"][0]["fix"]


@pytest.mark.parametrize(("gap", "is_found"), [(30_000, True), (30, False)])
def test_python_in_a_forward_pass_counts_where_the_window_has_a_gap_as_long(gap, is_found):
    def step(trace):
        for _ in range(30_000 // gap):
            trace.host += gap
            trace.work(1)
        trace.work(10_000, "aten::mm")

    found = logged(GpuTrace().steps(step, 3), stacks={IN_FORWARD: 3, FORWARD_PASS: 1})
    for sample in found.profile.samples:
        sample.state = PYTHON
    assert ("host_code" in savings(found)) == is_found


def test_a_line_that_calls_a_library_lists_that_library_s_costliest_functions():
    call = library("fitting/loop.py", "fit") + own("<module>:50", "train:19")
    job = SampledJob()
    for _ in range(100):
        job.spend(0.04, library("numpy/lib/x.py", "unique") + library("fitting/pairs.py", "draw") + call, PYTHON)
        job.train(1, also=(0.001, library("fitting/log.py", "note") + call, PYTHON))
    hottest, *others = job.report()["lines"]
    assert [(each["function"], round(each["share"], 1)) for each in hottest["within"]] == [("draw", 0.6)]
    assert not any(each.get("within") for each in others)


def test_the_library_s_functions_are_found_below_a_framework_and_above_a_wrapper():
    fit = library("lightning/pytorch/trainer.py", "fit") + own("<module>:50", "train:19")
    drawing = library("fitting/backend.py", "wrapped_method") + library("fitting/pairs.py", "draw") + fit
    hottest = SampledJob().train(100, also=(0.04, drawing, PYTHON)).report()["lines"][0]
    assert [each["function"] for each in hottest["within"]] == ["draw"]


@pytest.mark.parametrize(("inner", "listed"), [((), []), (library("fitting/maths.py", "backward"), ["backward"])])
def test_a_library_s_backward_pass_is_listed_only_where_the_code_is_its_own(inner, listed):
    going_back = inner + BACKWARD + library("fitting/loop.py", "fit") + own("<module>:50", "train:19")
    hottest = SampledJob().train(100, also=(0.04, going_back)).report()["lines"][0]
    assert [each["function"] for each in hottest.get("within", ())] == listed


def test_of_several_lines_that_throw_a_switch_the_one_that_ran_is_named():
    found = logged(stacks={BACKWARD + own("learn:16"): 6, FORWARD_PASS: 4})
    found.profile.mentions = [("retain_graph", *own(f"learn:{line}")) for line in (11, 16)]
    assert found.mention("retain_graph").line == 16


def test_clearing_a_model_s_gradients_is_the_optimizer_s_work():
    clearing = library("torch/nn/modules/module.py", "Module.zero_grad") + own("<module>:50", "train:18")
    assert "host_code" not in savings(logged(stacks={FORWARD_PASS: 4, clearing: 6}))


@pytest.mark.parametrize(("calls", "launches", "is_found"), [(4, False, True), (4, True, False), (4000, False, False)])
def test_a_model_s_operators_on_the_cpu_are_told_from_its_launches(calls, launches, is_found):
    def step(trace):
        for _ in range(calls):
            with trace.inside("aten::masked_fill"):
                trace.host += 60_000 / calls
                if launches:
                    trace.launch(5)
            trace.launch(10_000 / calls)

    masking = own("make_mask:8") + FORWARD_PASS[1:]
    run = logged(GpuTrace().steps(step), accelerator="cuda")
    sums = [(("steps", 1, NATIVE | DEVICE_IDLE, masking), 6.0)]
    sums += [(("steps", 1, NATIVE | DEVICE_BUSY, own("make_mask:7") + FORWARD_PASS[1:]), 1.0)]
    run.stack_samples[0] = partial(samples.as_record, sums)
    report = report_on(run)
    finding, beside = report["findings"][0], {each["line"]: each.get("device") for each in report["lines"]}
    assert beside[7] == ("while the GPU works" if is_found else "waits for the GPU")
    assert finding["title"].endswith("in make_mask, which the model runs on the CPU") == is_found
    assert ("device=x.device" in finding["fix"]) == is_found


def test_a_library_s_loop_around_the_user_s_model_is_still_the_library_s():
    fit = library("agents/trainer.py", "train") + own("<module>:50")
    stacks = {MODEL + own("compute:4") + MODEL[1:] + fit: 6, library("agents/memory.py", "sample") + fit: 4}
    assert "a library's code" in first_finding(logged(stacks=stacks))["fix"]


@pytest.mark.parametrize(("functions", "is_found"), [(6, False), (15, True)])
def test_many_small_functions_are_a_finding_only_where_they_are_much_of_a_step(functions, is_found):
    stacks = {own("<module>:50", "train:18", f"helper{number}:{number}"): 0.2 for number in range(functions)}
    assert ("host_code" in savings(logged(stacks={FORWARD_PASS: 10 - 0.2 * functions} | stacks))) == is_found


@pytest.mark.parametrize(("launches", "is_found"), [(False, True), (True, False)])
def test_a_backward_pass_on_the_cpu_is_told_from_one_that_launches(launches, is_found):
    def step(trace):
        trace.launch(10_000)
        trace.synchronize()
        for _ in range(20):
            with trace.inside("autograd::engine::evaluate_function: NormBackward0"):
                trace.host += 1
                with trace.inside("aten::mul"):
                    trace.host += 3000
                    if launches:
                        trace.launch(5)

    run = logged(GpuTrace().steps(step), accelerator="cuda")
    run.stack_samples[0] = partial(samples.as_record, [(("steps", 1, NATIVE | DEVICE_IDLE, BACKWARD_PASS), 7.0)])
    assert ("backward pass runs on the CPU" in first_finding(run)["title"]) == is_found


@pytest.mark.parametrize("is_a_loop", [False, True], ids=["a line of the user's", "a library's fit()"])
def test_a_line_that_takes_tensors_to_the_cpu_is_one_finding(is_a_loop):
    def step(trace):
        trace.launch(20_000, GEMM)
        trace.launch(20_000, *DOWNLOAD, blocks=True)
        trace.host += 60_000

    line = own("<module>:50", "train:22")
    run = logged(GpuTrace().steps(step), accelerator="cuda")
    stacks = {(DEVICE_IDLE, library("numpy/lib/x.py", "percentile") + line): 6.0, (DEVICE_BUSY, line): 3.9}
    stacks[DEVICE_BUSY, MODEL + line if is_a_loop else FORWARD_PASS] = 0.1
    sums = [(("steps", 1, NATIVE | state, stack), seconds) for (state, stack), seconds in stacks.items()]
    run.stack_samples[0] = partial(samples.as_record, sums)
    run.private = [PrivateTexts(lines={SCRIPT: {22: "top = np.percentile(weights.cpu(), 99)"}})].copy
    shares = [each["step_share"] for each in report_on(run)["findings"]]
    assert sum(shares) == approx(0.8, abs=0.02) and (len(shares) == 1) != is_a_loop
