import pytest
from pytest import approx

from profagent._probe.sampler import IDLE, NATIVE, PYTHON
from profagent._records.archived import SameInputs, SourceLoop
from sampled import MODEL, SCRIPT, SampledJob, library, own
from synthetic import report_on

LINE = own("<module>:50", "train:30")


def findings(stack, text="", state=PYTHON):
    return report_on(SampledJob().train(100, also=(0.03, stack, state)).evidence(text))["findings"]


@pytest.mark.parametrize(
    ("below", "text", "state", "words"),
    [
        (library("torch/nn/init.py", "kaiming_uniform_"), "net = resnet18()", NATIVE, "Build it once"),
        ((("/usr/lib/python3.11/copy.py", 1, "deepcopy"),), "", PYTHON, "load_state_dict"),
        ((("/usr/lib/python3.11/random.py", 1, "Random.sample"),), "", PYTHON, "A deque"),
        ((("/usr/lib/python3.11/subprocess.py", 1, "run"),), "", IDLE, "no other program"),
        (library("sklearn/metrics/_ranking.py", "roc_auc_score"), "", NATIVE, "once an epoch"),
        (library("pandas/core/indexing.py", "_LocationIndexer.__getitem__"), "", PYTHON, "to_numpy"),
        (library("pandas/core/frame.py", "DataFrame._getitem_bool_array"), "df[df.id == i]", NATIVE, "groupby"),
        ((("/usr/lib/python3.11/zipfile.py", 1, "ZipFile._RealGetContents"),), "", PYTHON, "keep it open"),
        (library("h5py/_hl/files.py", "File.__init__"), "", PYTHON, "keep it open"),
        (library("numpy/lib/_npyio_impl.py", "loadtxt"), "", PYTHON, "np.save"),
        (library("PIL/Image.py", "Image.save"), "", NATIVE, "ThreadPoolExecutor"),
        (library("pandas/core/generic.py", "NDFrame.to_csv"), "", PYTHON, "append only what is new"),
        (library("numpy/lib/_npyio_impl.py", "NpzFile.__getitem__"), "x = data['x'][i]", NATIVE, "dict(np.load"),
        ((), "    self.out = torch.cat([self.out, z])", NATIVE, "join them once"),
        ((), "rows = np.append(rows, z)", NATIVE, "join them once"),
        ((), "s = torch.FloatTensor(s).cuda()", PYTHON, "np.stack"),
        ((), "best = sorted(enumerate(scores.tolist()))[:4]", PYTHON, "torch.topk"),
        ((), "keep = [i for i in rows if names[i] not in excluded]", PYTHON, "a set"),
        ((), "idx = np.random.choice(n, 2048, replace=False)", PYTHON, "only k numbers"),
        ((), "idx = torch.randperm(len(data))[:64]", PYTHON, "only k numbers"),
        ((), "rows = np.random.choice(n, 128, p=weights)", NATIVE, "searchsorted"),
        ((), "distance = y @ torch.inverse(covariance)", NATIVE, "invert it once"),
        ((), "ids = [words.index(w) for w in line]", PYTHON, "Build a dict"),
    ],
)
def test_a_known_habit_gets_its_own_fix(below, text, state, words):
    (finding,) = findings(below + LINE, text, state)
    assert (finding["rule"], finding["where"]["line"], finding["step_share"]) == (
        "host_code",
        30,
        approx(0.5, abs=0.02),
    )
    assert words in finding["fix"]


@pytest.mark.parametrize(
    ("stack", "text", "state"),
    [
        (own("forward:9") + MODEL[1:] + LINE, "x = torch.cat([x, skip], 1)", NATIVE),
        (LINE, "x = torch.cat([left, right])", NATIVE),
        (LINE, "x = torch.tensor(array)", NATIVE),
        (library("PIL/Image.py", "resize") + LINE, "x = torch.tensor(load(path))", PYTHON),
        (library("numpy/lib/_npyio_impl.py", "NpzFile.__getitem__") + LINE, "x = np.load(path)['x']", NATIVE),
        (library("torch/nn/init.py", "normal_") + library("nets/search.py", "Search.fit") + LINE, "", NATIVE),
    ],
    ids=["a skip connection", "two pieces", "an array", "other work in the line", "a file each", "a library's loop"],
)
def test_code_that_only_resembles_one(stack, text, state):
    assert not any(
        "That is" in each["message"] and "whole run" in each["message"] for each in findings(stack, text, state)
    )


def test_one_habit_at_two_lines_is_one_finding():
    job = SampledJob()
    for _ in range(100):
        job.spend(0.02, LINE, PYTHON).spend(0.01, own("<module>:50", "train:31"), PYTHON).train(1)
    (finding,) = report_on(job.evidence("s = torch.tensor(s)"))["findings"]
    assert finding["step_share"] == approx(0.5, abs=0.02) and "also happens at train.py:31" in finding["message"]


@pytest.mark.parametrize(("seconds", "inside"), [(0.001, library("copy.py", "deepcopy")), (0.01, [])])
def test_a_stray_or_a_late_sample_names_no_second_line(seconds, inside):
    job = SampledJob()
    for _ in range(100):
        job.spend(0.03, library("copy.py", "deepcopy") + LINE, PYTHON)
        job.spend(seconds, (*inside, *own("<module>:50", "train:31")), PYTHON).train(1)
    (finding,) = report_on(job.evidence("y = torch.tensor(copy.deepcopy(x))"))["findings"]
    assert "deepcopy" in finding["title"] and "train.py:31" not in finding["message"]


def with_same_inputs(job, *lines):
    evidence = job.evidence()
    evidence.profile.same_inputs = [SameInputs(SCRIPT, *each) for each in lines]
    return [(each["where"]["line"], "Do it once" in each["fix"]) for each in report_on(evidence)["findings"]]


@pytest.mark.parametrize(
    ("below", "calls", "repeats"),
    [("load", (), True), ("load", ("load",), True), ("Reader.__init__", ("Reader",), True),
     ("Reader.__call__", ("Reader",), False), ("other", ("load",), False)],
)  # fmt: skip
def test_only_the_calls_that_get_the_same_values_repeat(below, calls, repeats):
    job = SampledJob().train(100, also=(0.03, library("files/read.py", below) + LINE, PYTHON))
    assert with_same_inputs(job, (30, 30, calls)) == [(30, repeats)]


def test_the_line_that_runs_the_whole_job_does_not_repeat():
    assert with_same_inputs(SampledJob().train(100), (50, 50)) == []


@pytest.mark.parametrize("times", [1, 5])
def test_a_pause_repeats_only_if_it_came_several_times(times):
    job = SampledJob()
    for _ in range(times):
        job.train(50).spend(2.0, library("files/read.py", "load") + LINE, PYTHON)
    assert with_same_inputs(job.train(20), (30, 30)) == [(30, times > 1)]


def test_a_pause_gets_the_fix_of_its_habit():
    job = SampledJob()
    for _ in range(5):
        job.train(50).spend(2.0, library("sklearn/metrics/_ranking.py", "auc") + LINE)
    finding = job.train(20).report()["findings"][0]
    assert finding["rule"] == "pauses" and "once an epoch" in finding["fix"]


@pytest.mark.parametrize(
    ("text", "accelerator", "is_found"),
    [
        ("noise = torch.randn(x.shape).to(device)", "cuda", True),
        ("noise = torch.randn(x.shape, device=device)", "cuda", False),
        ("noise = torch.randn(x.shape).to(device)", "", False),
    ],
)
def test_beside_a_device_a_tensor_that_is_filled_on_the_cpu(text, accelerator, is_found):
    job = SampledJob().train(100, also=(0.03, LINE, NATIVE))
    job.facts.accelerator = accelerator
    assert any("make it there" in each["fix"] for each in report_on(job.evidence(text))["findings"]) == is_found


@pytest.mark.parametrize(("in_pandas", "expected"), [(0.015, 0.5), (0.002, None)])
def test_samples_that_got_the_gil_only_at_torch_s_next_call_go_to_the_habit_before(in_pandas, expected):
    job, drop = SampledJob(), library("pandas/core/series.py", "Series.drop")
    for _ in range(100):
        job.spend(in_pandas, drop + LINE, PYTHON).train(1, also=(0.03 - in_pandas, LINE, PYTHON))
    found = report_on(job.evidence("x = torch.tensor(row.drop('y').values)"))["findings"]
    assert next((each["step_share"] for each in found if "to_numpy" in each["fix"]), None) == approx(expected, abs=0.02)


@pytest.mark.parametrize(("loop", "is_named"), [((29, 31), True), ((10, 31), False), ((40, 41), False)])
@pytest.mark.parametrize("steps_before", [0, 100])
def test_a_habit_around_the_steps_must_be_in_a_loop_of_its_own(loop, is_named, steps_before):
    job = SampledJob().train(steps_before).spend(60, library("pandas/core/frame.py", "iterrows") + LINE, PYTHON)
    evidence = job.train(100 - steps_before).evidence()
    evidence.profile.loops = [SourceLoop(SCRIPT, *loop, True, True)]
    assert ("to_numpy" in report_on(evidence)["findings"][0]["fix"]) == is_named
