"""The advice for a loader follows from what its batches cost."""

from types import SimpleNamespace

import pytest

from profagent._measure.loader_cost import LoaderCost
from profagent._probe.batch_costs import tensors_in
from profagent._probe.schema import Loader
from profagent._records.archived import PrivateTexts
from sampled import library
from synthetic import first_finding, logged, step_log

MADE_AT = [("/ada/train.py", 7, "main")]
TRAINER = (("/lib/site-packages/transformers/trainer.py", 1, "Trainer.train"), ("/ada/train.py", 9, "main"))


def waiting(wait, rest, cores, workers=0, stacks=None, **costs):
    """A hundred steps, beside a validation loader that costs nothing."""
    loader = Loader(MADE_AT, workers, False, False, 1, 100, 100 * wait, **costs)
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
    assert tensors_in((Tensor(), graph), Tensor) == 4
