"""Loops whose steps are not simply the optimizer's, and steps that are too large to record whole."""

import json
from pathlib import Path

import pytest
from pytest import approx

from support import ask, read_trace

pytestmark = pytest.mark.slow

CLOSURE = """
rows, evaluations = torch.randn(64, 4), []
def closure():
    optimizer.zero_grad()
    loss = (model(rows).sin() - rows).square().mean()
    torch.autograd.grad(loss, model.weight, retain_graph=True)
    loss.backward()
    evaluations.append(loss.item())
    return loss
"""


@pytest.mark.parametrize(("iterations", "calls"), [(20, 1), (4, 5)])
def test_each_evaluation_of_a_closure_is_a_step(profiled, script, iterations, calls):
    body = f"""
optimizer = torch.optim.LBFGS(model.parameters(), 1e-3, {iterations}, tolerance_grad=0, tolerance_change=0)
for _ in range({calls}):
    optimizer.step(closure)
print(len(evaluations), evaluations[-1])
"""
    outcome = profiled(script(CLOSURE + body))
    assert outcome.done.stdout.startswith("20 ")
    assert (outcome.status["ranks"][0]["steps"], outcome.steps) == (20, [[5, 6, 7, 8, 9]])
    names = {event["name"] for event in read_trace(outcome.traces[0])["traceEvents"]}
    assert "aten::addmm" in names and not any(name.startswith("Optimizer.step") for name in names)


def test_one_closure_to_a_step_is_one_step_whatever_its_backward_passes(profiled, script):
    body = "optimizer = torch.optim.SGD(model.parameters(), 0.1)\nfor _ in range(12): print(optimizer.step(closure=closure).item())"
    assert profiled(script(CLOSURE + body)).status["ranks"][0]["steps"] == 12


EVALUATION = """
optimizer = torch.optim.SGD(model.parameters(), 0.1)
with torch.no_grad():
    for _ in range(16 + 12):
        model(torch.ones(2, 4))
"""


def test_beside_an_optimizer_that_never_steps_the_model_s_calls_are_the_steps(profiled, script):
    (rank,) = profiled(script(EVALUATION)).status["ranks"]
    assert (rank["state"], rank["steps"], rank["windows"]) == ("captured", 12, ["calls5-9"])


def test_training_that_follows_an_evaluation_is_what_is_judged(profiled, script):
    (rank,) = profiled(script(EVALUATION + "train(7, optimizer)")).status["ranks"]
    assert (rank["steps"], ask("report", "last")["window"]) == (7, "steps5-9")


DESCENT = """
point = torch.ones(8, requires_grad=True)
for _ in range(10):
    point = (point - 0.1 * torch.autograd.grad(point.sin().sum(), point)[0]).detach().requires_grad_()
print(point.sum().item())
"""


def test_without_a_model_or_an_optimizer_the_backward_passes_are_the_steps(profiled, script):
    outcome = profiled(script(DESCENT))
    assert (outcome.status["ranks"][0]["steps"], outcome.steps) == (10, [[5, 6, 7, 8, 9]])
    assert "aten::sin" in [each["name"] for each in ask("report", "last")["ranks"][0]["operators"]]


def test_backward_passes_before_training_are_start_up(profiled, script):
    (rank,) = profiled(script(DESCENT + "train(6)")).status["ranks"]
    assert (rank["steps"], ask("report", "last")["window"]) == (6, "steps5-9"), rank


def test_a_model_under_vmap_is_not_taken_to_get_one_item(profiled, script):
    body = "for _ in range(6): torch.vmap(model)(torch.ones(64, 4))"
    outcome = profiled(script(body, compiler=True), "armed", compare=False)
    (log,) = (json.loads(path.read_text()) for path in Path(outcome.status["path"]).glob("steplogs/**/*.json"))
    assert (log["steps"], log["log"].get("items", [])) == (6, [])


ACCUMULATES = """
import torch.distributed as group
if ranks := "RANK" in os.environ:
    group.init_process_group("gloo")
for _ in range(5):
    for _ in range(8):
        rows = model(torch.ones(2, 4))
        for _ in range(600):
            rows = rows + 1
        time.sleep(0.1 if os.environ.get("RANK") == "1" else 0.02)
        rows.sum().backward()
    if ranks:
        group.all_reduce(model.weight.grad)
    optimizer = globals().get("optimizer") or torch.optim.SGD(model.parameters(), 0.1)
    optimizer.step()
"""


def test_micro_batches_count_as_often_as_they_ran_and_the_optimizer_once(profiled, script, site):
    site("limits: {window_mb: 60}")
    outcome = profiled(script(ACCUMULATES), "skip=2", compare=False)
    recorded = [event["name"] for event in read_trace(outcome.traces[0])["traceEvents"]].count("aten::addmm")
    (rank,) = ask("report", "last")["ranks"]
    calls = {each["name"]: each["calls"] for each in rank["operators"]}
    assert outcome.ranks == [(0, "captured")] and 2 <= recorded < 8 and rank["steps"] == 1
    assert (calls["aten::addmm"], calls["aten::add"]) == (8, 8 * 600)
    assert rank["step_ms"] == approx(sum(rank["split"].values()), rel=0.01) and rank["step_ms"] > 8 * 20


@pytest.mark.parametrize(("granted_mb", "steps"), [pytest.param(None, 1, marks=pytest.mark.thorough), (5000, 3)])
def test_the_default_bound_grows_with_memory_that_slurm_granted(profiled, script, monkeypatch, granted_mb, steps):
    if granted_mb:
        monkeypatch.setenv("SLURM_MEM_PER_NODE", str(granted_mb))
    body = """
        optimizer, rows = train(1), torch.ones(1)
        for _ in range(4):
            for _ in range(80_000 if torch.autograd._profiler_enabled() else 0):
                rows.add_(rows)
            train(1, optimizer)
        """
    assert len(profiled(script(body), "skip=1,steps=3", compare=False).steps[0]) == steps


BY_HAND = """
model.train({training})
for _ in range(12):
    model(torch.ones(2, 4)).sum().backward()
    model.weight.data -= 0.01 * model.weight.grad
"""


@pytest.mark.parametrize("training", [True, False])
def test_a_job_can_train_without_one_of_torch_s_optimizers(profiled, script, training):
    profiled(script(BY_HAND.format(training=training)))
    assert ask("report", "last")["settings"]["trains"] is training


def test_what_follows_the_last_step_does_not_stand_for_the_steps(profiled, script):
    profiled(script("train(4)\ntorch.ones(64, 64).sin()"))
    report = ask("report", "last")
    assert "operators" not in report["checked"] and any("skip=1" in note for note in report["notes"])


OWN_LOADER = """
from torch.utils.data.dataloader import _SingleProcessDataLoaderIter as Batches
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for _ in range(2):
    for rows in Batches(torch.utils.data.DataLoader(torch.ones(40, 4), 2)):
        model(rows).sum().backward()
        optimizer.step()
"""


def test_a_loader_that_makes_torch_s_iterator_itself_is_timed_too(profiled, script):
    outcome = profiled(script(OWN_LOADER))
    (log,) = Path(outcome.status["path"]).glob("steplogs/**/*.json")
    (loader,) = json.loads(log.read_text())["log"]["loaders"]
    assert (loader["epochs"], loader["batches"], loader["workers"]) == (2, 40, 0) and loader["computing"] > 0


def test_a_job_that_ends_before_its_flops_are_counted_is_told_how_to_get_them(profiled, script):
    profiled(script("train(8)"))
    assert any("profile:torch,shapes" in note for note in ask("report", "last")["notes"])


def test_a_module_without_weights_may_be_a_shell_around_the_model(profiled, script):
    body = """
        class Shell(torch.nn.Module):
            def forward(self, x): return model(x)
        shell = Shell()
        for _ in range(12): shell(torch.ones(2, 4))
        """
    assert profiled(script(body)).steps == [[5, 6, 7, 8, 9]]


def test_an_iterable_dataset_is_known_as_one(profiled, script):
    body = "class Rows(torch.utils.data.IterableDataset):\n    def __iter__(self): return iter(torch.ones(40, 4))\n"
    outcome = profiled(script(body + "for _ in torch.utils.data.DataLoader(Rows()): train(1)"))
    (log,) = Path(outcome.status["path"]).glob("steplogs/**/*.json")
    assert [each["is_stream"] for each in json.loads(log.read_text())["log"]["loaders"]] == [True]


def test_a_short_program_without_steps_is_told_how_to_get_a_window(profiled, script):
    profiled(script("torch.nn.Linear(4, 4)\ntime.sleep(1.5)"), compare=False)
    assert any("--profile torch,seconds=3" in note for note in ask("report", "last")["notes"])


SAMPLER = """
class Sampler(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.model, self.squash = model, torch.nn.Tanh()
    def forward(self, x):
        for _ in range(60):
            x = self.squash(self.model(x))
            time.sleep({sleep})
        return x
sampler = Sampler()
with torch.no_grad():
    for _ in range(2):
        print(sampler(torch.ones(2, 4)).shape)
"""


@pytest.mark.parametrize(("sleep", "steps"), [(0.04, range(80, 105)), (0, [2])], ids=["long", "brief"])
def test_a_long_loop_inside_the_model_s_call_gives_the_steps(profiled, script, sleep, steps):
    outcome = profiled(script(SAMPLER.format(sleep=sleep)))
    assert outcome.status["ranks"][0]["steps"] in steps
    assert outcome.steps[:1] == [[5, 6, 7, 8, 9]] * bool(sleep)


def test_a_model_may_define_parameters_as_it_likes(profiled, script):
    job = """
class Learner(torch.nn.Module):
    def __init__(self): super().__init__(); self.own = torch.nn.ParameterList([torch.ones(4, 4)])
    def parameters(self): return self.own
    def forward(self, x): return x @ self.own[0]
learner = Learner()
optimizer = torch.optim.SGD(learner.parameters(), 0.1)
for _ in range(14):
    learner(torch.ones(2, 4)).sum().backward()
    optimizer.step()
"""
    assert profiled(script(job)).steps == [[5, 6, 7, 8, 9]]


def test_an_epoch_s_short_last_step_does_not_set_the_number_of_micro_batches(profiled, script):
    body = """
        model = torch.nn.Linear(4, 4)
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        for calls in (4, 4, 4, 4, 4, 3):
            for _ in range(calls):
                model(torch.ones(2, 4)).sum().backward()
            optimizer.step()
        """
    profiled(script(body), "armed", compare=False)
    assert ask("report", "last")["settings"]["micro_batches"] == 4


@pytest.mark.parametrize(("makes", "is_a_pause"), [("", True), ("model = torch.nn.Linear(4, 4)", False)])
def test_a_new_optimizer_for_the_same_weights_begins_no_new_start_up(profiled, script, makes, is_a_pause):
    body = f"""
        def fit(model):
            optimizer = torch.optim.SGD(model.parameters(), 0.1)
            for _ in range(30):
                model(torch.ones(2, 4)).sum().backward()
                optimizer.step()
        model = torch.nn.Linear(4, 4)
        for _ in range(4):
            time.sleep(0.5)
            {makes}
            fit(model)
        """
    profiled(script(body), "armed", compare=False)
    seconds = {each["name"]: each["seconds"] for each in ask("report", "last")["time"]["parts"]}
    assert (seconds.get("pauses", 0) > 1.4) == is_a_pause
