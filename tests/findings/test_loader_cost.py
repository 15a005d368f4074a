"""The advice for a loader follows from what its batches cost."""

from types import SimpleNamespace

import pytest

from profagent._measure.loader_cost import LoaderCost
from profagent._probe.batch_costs import tensors_in
from profagent._probe.schema import LOADING, Loader, Pause, WorkerRestarts
from profagent._records.archived import PrivateTexts
from profagent._records.finding import words_and_code
from sampled import library
from synthetic import first_finding, logged, report_on, step_log

MADE_AT = [("/ada/train.py", 7, "main")]
TRAINER = (("/lib/site-packages/transformers/trainer.py", 1, "Trainer.train"), ("/ada/train.py", 9, "main"))


def waiting(wait, rest, cores, workers=0, stacks=None, epochs=1, **costs):
    """A hundred steps, beside a validation loader that costs nothing."""
    loader = Loader(MADE_AT, workers, False, False, epochs, 100, 100 * wait, **costs)
    other = Loader([("/ada/train.py", 8, "main")], 3, False, False, 1, 1, 0.0, 0.0)
    log = {"buckets": step_log([wait + rest] * 100, wait).buckets, "loaders": [other, loader]}
    return logged(walls=[wait + rest] * 100, log=log, stacks=stacks, cpus=list(range(cores)), threads=1)


@pytest.mark.parametrize(
    ("run", "rule", "words", "line"),
    [
        (waiting(0.1, 0.05, 8, computing=0.1), "loader_starvation", "Set num_workers=3 in the DataLoader.", 7),
        (waiting(0.1, 0.05, 1, computing=0.001, sleeping=0.099), "loader_starvation", "num_workers=2", 7),
        (waiting(0.1, 0.05, 1, computing=0.1), "loader_starvation", "Convert the data once", None),
        (waiting(0.02, 0.01, 8, 10, computing=0.001, taking=0.01), "too_many_workers", "num_workers=0", 7),
    ],
    ids=["cores are free", "batches wait for a disk", "no core is free", "batches cost nothing"],
)
def test_more_workers_fewer_or_cheaper_batches(run, rule, words, line):
    finding = first_finding(run)
    assert (finding["rule"], (finding["where"] or {}).get("line")) == (rule, line) and words in finding["fix"]


def test_only_a_job_under_slurm_is_told_to_ask_for_cores():
    run = waiting(0.1, 0.05, 1, computing=0.1)
    assert "--cpus-per-task=4" in first_finding(run)["fix"]
    run.is_under_slurm = False
    assert "--cpus" not in first_finding(run)["fix"]


@pytest.mark.parametrize(
    ("arguments", "line", "stacks", "fix"),
    [
        ("--n-workers 0 --seed 0", "DataLoader(rows, num_workers=args.n_workers)", None, "Pass --n-workers 3."),
        ("data.workers=0", "DataLoader(rows, **options)", None, "Pass data.workers=3."),
        ("--workers 0", "DataLoader(rows, num_workers=0)", None, "Set num_workers=3 in the DataLoader."),
        ("", "trainer.train()", {TRAINER: 0.1}, "Set dataloader_num_workers=3 in the TrainingArguments."),
        ("--output_dir out", "trainer.train()", {TRAINER: 0.1}, "Pass --dataloader_num_workers 3."),
    ],
)
def test_a_setting_is_named_as_the_program_names_it(arguments, line, stacks, fix):
    run = waiting(0.1, 0.05, 8, stacks=stacks, computing=0.1)
    texts = PrivateTexts(lines={"/ada/train.py": {7: line}}, arguments={"0": ["train.py", *arguments.split()]})
    run.private, run.job_step = lambda: [texts], "0"
    assert first_finding(run)["fix"] == fix


@pytest.mark.parametrize(
    ("joins", "maker", "row_seconds", "words"),
    [
        ("default_collate", (), 5e-6, "BatchSampler(RandomSampler(data), 1000, False)"),
        ("default_collate", library("nets/data.py", "loader"), 5e-6, "__getitems__(self, rows)"),
        ("pad", (), 5e-6, "Set num_workers="),
        ("default_collate", library("nets/data.py", "loader"), 1e-4, "dict(k, num_workers="),
    ],
    ids=["the user's loader", "a library's", "rows that need padding", "rows that need work"],
)
def test_rows_that_are_only_looked_up_can_be_fetched_at_once(joins, maker, row_seconds, words):
    fetching = library("torch/utils/data/_utils/fetch.py", "fetch") + tuple(MADE_AT)
    stacks = {library("torch/utils/data/_utils/collate.py", joins) + fetching: 1}
    run = waiting(1000 * row_seconds * 2, 0.01, 8, stacks=stacks, computing=1000 * row_seconds * 2)
    run.logs[0].facts.batch_size, run.logs[0].log.loaders[1].made_at = 1000, [*maker, *MADE_AT]
    assert words in first_finding(run)["fix"]


def test_needless_workers_for_such_rows_get_both_fixes():
    fetching = library("torch/utils/data/_utils/fetch.py", "fetch") + tuple(MADE_AT)
    stacks = {library("torch/utils/data/_utils/collate.py", "default_collate") + fetching: 1}
    run = waiting(0.02, 0.01, 8, 10, stacks=stacks, computing=0.001, taking=0.01, batch_size=256)
    assert first_finding(run)["fix"].startswith("Set num_workers=0 in the DataLoader. If the dataset indexes arrays")


@pytest.mark.parametrize(
    ("joins", "row_bytes", "words"),
    [
        (library("transformers/data/data_collator.py", "torch_default_data_collator"), 8192, "with_format"),
        (library("transformers/data/data_collator.py", "torch_default_data_collator"), 400, "num_workers"),
        (library("transformers/tokenization_utils_base.py", "PreTrainedTokenizerBase.pad"), 8192, "num_workers"),
    ],
    ids=["long rows", "single numbers", "a tokenizer pads them"],
)
def test_a_hugging_face_dataset_that_gives_long_lists(joins, row_bytes, words):
    fetching = library("torch/utils/data/_utils/fetch.py", "fetch") + tuple(MADE_AT)
    listing = library("datasets/formatting/formatting.py", "PythonArrowExtractor.extract_batch")
    stacks = {listing + fetching: 1, joins + fetching: 4}
    run = waiting(0.1, 0.05, 8, stacks=stacks, computing=0.1, batch_size=32, size=32 * row_bytes)
    assert words in first_finding(run)["fix"]


def test_a_library_s_subclass_that_the_user_calls_takes_the_arguments():
    run = waiting(0.1, 0.05, 8, computing=0.1)
    run.logs[0].log.loaders[1].made_at = [*library("graphs/loader.py", "DataLoader.__init__"), *MADE_AT]
    assert first_finding(run)["fix"] == "Set num_workers=3 in the DataLoader."


def test_a_worker_that_takes_a_thread_s_core_holds_the_model_up():
    cost = LoaderCost(Loader([], 0, False, False, computing=0.3), rest=0.3, wait=0.3, cores=2, free_cores=0)
    assert cost.saving(1) <= 0 and cost.best_workers() == 2


@pytest.mark.parametrize(("tensors", "words"), [(1, "Set num_workers="), (24, "Convert the data once")])
def test_a_worker_hands_each_tensor_of_a_batch_over_by_itself(tensors, words):
    assert words in first_finding(waiting(0.008, 0.015, 8, computing=0.008, tensors=tensors))["fix"]


def test_tensors_are_found_in_any_object():
    class Tensor:
        pass

    graph = SimpleNamespace(store={"x": Tensor(), "edges": [Tensor(), Tensor()]}, kind=Tensor, names=["a"] * 9)
    graph.itself = graph
    assert len(tensors_in((Tensor(), graph), Tensor)) == 4


FETCH = library("torch/utils/data/_utils/fetch.py", "fetch") + library("torch/utils/data/dataloader.py", "__next__")
FETCHING = FETCH + tuple(MADE_AT)


def test_an_iterable_dataset_must_divide_its_items_before_it_gets_workers():
    fix = first_finding(waiting(0.1, 0.05, 8, computing=0.1, is_stream=True))["fix"]
    assert fix.index("get_worker_info") < fix.index("num_workers=3")


def test_decoding_once_saves_only_the_decoding():
    stacks = {library("PIL/ImageFile.py", "load") + FETCHING: 3, library("warp.py", "bend") + FETCHING: 6}
    finding = first_finding(waiting(0.1, 0.05, 8, stacks=stacks, computing=0.1, on_device=True, epochs=3))
    assert "Decoding is 33%" in finding["fix"] and finding["step_share"] == pytest.approx(0.033 / 0.15, abs=0.01)


@pytest.mark.parametrize(("transform", "words"), [("Resize", "resizing are 60%"), ("RandomResizedCrop", "is 30%")])
def test_resizing_is_done_once_too_unless_it_is_random(transform, words):
    resizing = library("PIL/Image.py", "Image.resize") + library("torchvision/transforms/t.py", f"{transform}.forward")
    stacks = {library("PIL/ImageFile.py", "load") + FETCHING: 3, resizing + FETCHING: 3, FETCHING: 4}
    assert words in first_finding(waiting(0.1, 0.05, 8, stacks=stacks, computing=0.1, on_device=True, epochs=3))["fix"]


def test_batches_that_are_on_the_device_rule_out_workers():
    finding = first_finding(waiting(0.1, 0.05, 8, computing=0.1, on_device=True))
    assert "num_workers" not in finding["fix"] and "on the GPU already" in finding["message"]


def test_a_dataset_with_a_loader_of_its_own_gets_no_workers_and_its_hottest_function_is_named():
    warping = library("itk/filters.py", "run") + library("scans/warp.py", "bend") + FETCH
    stacks = {warping + library("scans/queue.py", "__getitem__") + FETCHING: 9}
    finding = first_finding(waiting(0.1, 0.05, 8, stacks=stacks, computing=0.1))
    assert (
        "num_workers" not in finding["fix"]
        and "100% of that is spent in bend, most at scans/warp.py:1" in finding["message"]
    )


@pytest.mark.parametrize(("cores", "epochs", "is_advised"), [(2, 5, True), (2, 1, False), (32, 5, False)])
def test_files_are_decoded_once_where_they_come_again_and_workers_are_not_enough(cores, epochs, is_advised):
    stacks = {library("PIL/ImageFile.py", "load") + FETCHING: 4, library("PIL/Image.py", "resize") + FETCHING: 6}
    run = waiting(0.1, 0.01, cores, stacks=stacks, computing=0.1)
    run.logs[0].log.loaders[1].epochs = epochs
    fix = first_finding(run)["fix"]
    assert "num_workers" in fix and ("Decoding is 40% of a batch: decode each file once" in fix) == is_advised


def test_a_line_to_paste_stays_the_end_of_the_fix():
    run = waiting(0.1, 0.01, 2, stacks={library("PIL/ImageFile.py", "load") + FETCHING: 9}, computing=0.1)
    run.logs[0].log.loaders[1].epochs, run.logs[0].log.loaders[1].made_at = 5, [*library("a/b.py", "make"), *MADE_AT]
    words, code = words_and_code(first_finding(run)["fix"])
    assert "Decoding" in words and compile(code, "pasted", "exec")


@pytest.mark.parametrize("accelerator", ["cuda", ""])
def test_beside_a_device_the_loader_hands_over_bytes(accelerator):
    stacks = {library("torchvision/transforms/functional.py", "to_tensor") + FETCHING: 9}
    run = waiting(0.1, 0.05, 1, stacks=stacks, computing=0.1)
    run.logs[0].facts.accelerator = accelerator
    assert ("PILToTensor" in first_finding(run)["fix"]) == bool(accelerator)


def test_a_flag_that_the_line_does_not_read_is_not_named():
    run = waiting(0.1, 0.05, 8, computing=0.1)
    texts = PrivateTexts(lines={"/ada/train.py": {7: "DataLoader(rows, num_workers=args.readers)"}})
    run.private, run.profile.mentions = lambda: [texts], [("flag --env-workers", MADE_AT[0])]
    assert first_finding(run)["fix"] == "Set num_workers=3 in the DataLoader."
    run.profile.mentions.append(("flag --readers", MADE_AT[0]))
    assert first_finding(run)["fix"] == "Pass --readers 3."


def test_workers_cannot_hide_an_epoch_s_only_batch():
    run = waiting(0.1, 0.05, 8, computing=0.1)
    run.logs[0].log.loaders[1].epochs = 100
    assert "num_workers" not in first_finding(run)["fix"]


def test_a_loader_that_is_read_in_pauses_is_not_the_one_that_steps_wait_for():
    run = waiting(0.1, 0.05, 8, computing=0.1)
    validation = run.logs[0].log.loaders[0]
    validation.batches, validation.waited = 5000, 50.0
    assert first_finding(run)["where"]["line"] == 7


def test_a_dataset_s_slow_habit_comes_before_workers():
    getting = (("/ada/train.py", 4, "__getitem__"), *library("torch/utils/data/_utils/fetch.py", "fetch"), *MADE_AT)
    stacks = {library("pandas/core/indexing.py", "__getitem__") + getting: 1}
    finding = first_finding(waiting(0.1, 0.05, 8, stacks=stacks, computing=0.1))
    assert finding["where"]["line"] == 4 and "to_numpy" in finding["fix"]


def with_validation(**costs):
    """Its loader is waited for in four pauses of a second each."""
    run = waiting(0.1, 0.05, 1, computing=0.1)
    log = run.logs[0]
    log.log.loaders[0] = Loader([("/ada/train.py", 8, "main")], 0, False, False, 4, 40, 4.0, paused=4.0, **costs)
    log.log.pauses, log.last_step_at, log.updated = [Pause(LOADING, 4, 4.0)], 19, 19
    run.is_under_slurm = False
    return [each for each in report_on(run)["findings"] if each["cause"] == "input"]


def test_two_loaders_with_one_fix_make_one_finding():
    (finding,) = with_validation(computing=0.1)
    assert "second loader" in finding["message"] and finding["lost_share"] == pytest.approx(14 / 19, abs=0.02)


def test_each_loader_gets_the_fix_for_its_own_costs():
    steps, pauses = with_validation(computing=0.001, sleeping=0.099)
    assert "num_workers" not in steps["fix"] and "num_workers=5" in pauses["fix"]
    assert (pauses["where"]["line"], pauses["step_share"]) == (8, None)


@pytest.mark.parametrize(("default", "fix"), [(0, "Pass --workers 3."), (6, "Set num_workers=3 in the DataLoader.")])
def test_a_flag_whose_value_is_another_sets_something_else(default, fix):
    run = waiting(0.1, 0.05, 8, computing=0.1, stacks={tuple(MADE_AT): 0.1})
    run.profile.mentions = [("flag --workers", ("/ada/train.py", 2, "main"))]
    lines = {2: f'parser.add_argument("--workers", default={default})', 7: "DataLoader(rows, **options)"}
    run.private = lambda: [PrivateTexts(lines={"/ada/train.py": lines})]
    assert first_finding(run)["fix"] == fix


@pytest.mark.parametrize(("transform", "words"), [("RandomCrop.forward", "are random"), ("Resize.forward", "Convert")])
def test_what_is_drawn_at_random_cannot_be_done_once(transform, words):
    making = library("torchvision/transforms/transforms.py", transform)
    making += library("torch/utils/data/_utils/fetch.py", "fetch") + tuple(MADE_AT)
    assert words in first_finding(waiting(0.1, 0.05, 1, computing=0.1, stacks={making: 10}))["fix"]


def test_needless_workers_and_their_starts_are_one_finding():
    run = waiting(0.02, 0.01, 8, 10, epochs=5, computing=0.001, taking=0.01)
    run.logs[0].log.restarts = WorkerRestarts(4, 0.7)
    (finding,) = report_on(run)["findings"]
    assert finding["rule"] == "too_many_workers" and "Starting and ending them" in finding["message"]
    assert finding["step_share"] > 0.6


@pytest.mark.parametrize(
    ("text", "is_whole"),
    [
        ("return torch.tensor(self.rows).float()[index]", True),
        ("return self.rows[index] - self.rows.mean(0)", True),
        ("return torch.tensor(self.rows[index]).float()", False),
        ("return row - row.mean()", False),
    ],
)
def test_an_item_that_costs_the_whole_dataset_gets_no_workers(text, is_whole):
    getting = (("/ada/train.py", 4, "__getitem__"), *library("torch/utils/data/_utils/fetch.py", "fetch"), *MADE_AT)
    run = waiting(0.1, 0.05, 8, stacks={getting: 1}, computing=0.1)
    run.private = lambda: [PrivateTexts(lines={"/ada/train.py": {4: text}})]
    assert ("once, in __init__" if is_whole else "num_workers") in first_finding(run)["fix"]


def test_a_loader_that_is_shuffled_for_each_batch_is_begun_once_also_without_workers():
    assert "Call iter() once" in first_finding(waiting(0.1, 0.05, 8, epochs=100, computing=0.001))["fix"]


def test_slow_early_batches_do_not_turn_computing_into_waiting():
    assert "mostly computing" in first_finding(waiting(0.1, 0.05, 8, computing=0.12, sleeping=0.08))["message"]
