"""Real jobs that do something else in the middle of their training."""

import json
from pathlib import Path

import pytest

from support import ask

pytestmark = pytest.mark.slow

JOB = """
model = torch.nn.Linear(512, 512)
optimizer, held_out = torch.optim.SGD(model.parameters(), 1e-6), torch.rand(8192, 512)
def run(rows):
    return model(rows).sum()
began = time.monotonic()
while time.monotonic() - began < 3:
    run(torch.rand(1024, 512)).backward()
    optimizer.step()
    with torch.no_grad():
        run({rows})
"""


@pytest.mark.parametrize(("rows", "lines"), [("held_out", ["run(held_out)"]), ("held_out + time.monotonic()", [])])
def test_only_a_call_on_the_same_data_is_an_evaluation(profiled, script, rows, lines):
    profiled(script(JOB.format(rows=rows)), compare=False)
    found = [each for each in ask("report", "last")["findings"] if "ordinary steps" in each["title"]]
    assert [each["where"]["text"] for each in found] == lines


def test_flops_are_still_counted_where_a_checkpoint_spoils_the_first_window(profiled, script):
    job = """
        model = torch.nn.Linear(256, 256)
        optimizer = torch.optim.SGD(model.parameters(), 1e-6)
        class Large:
            def __reduce__(self):
                return time.sleep(1.5) or (int, ())
        for step in range(1, 25):
            model(torch.ones(256, 256)).sum().backward()
            optimizer.step()
            if step == 6:
                torch.save(Large(), "model.pt")
        """
    outcome = profiled(script(job), compare=False)
    assert ask("report", "last")["windows"] == ["steps5-9", "steps11-15"]
    (work,) = Path(outcome.status["path"]).glob("work/*")
    assert json.loads(work.read_text())["step"] == 18


@pytest.mark.parametrize(("sets", "changes"), [(2, False), (10, True)])
def test_a_test_set_beside_the_training_set_is_no_stream_of_batches(profiled, script, sets, changes):
    job = f"""
        model, sets = torch.nn.Linear(4, 4), torch.rand({sets}, 8, 4)
        optimizer = torch.optim.SGD(model.parameters(), 1e-6)
        for step in range(30):
            model(sets[step % len(sets)]).sum().backward()
            optimizer.step()
        """
    profiled(script(job), compare=False)
    assert ask("report", "last")["ranks"][0]["facts"]["inputs_change"] is changes


def test_two_loaders_from_one_line_are_told_apart(profiled, script):
    body = """
        for loader in [torch.utils.data.DataLoader(range(40), size, shuffle=size > 1) for size in (8, 1)]:
            for _ in loader:
                train(1)
        """
    folder = Path(profiled(script(body), "armed", compare=False).status["path"])
    loaders = json.loads(next(folder.glob("steplogs/*")).read_text())["log"]["loaders"]
    assert [(each["batch_size"], each["batches"]) for each in loaders] == [(8, 5), (1, 40)]


def test_a_loader_s_batch_size_is_known_where_a_sampler_makes_the_batches(profiled, script):
    body = """
        for _ in torch.utils.data.DataLoader(range(40), batch_sampler=torch.utils.data.BatchSampler(range(40), 5, False)):
            train(1)
        """
    folder = Path(profiled(script(body), "armed", compare=False).status["path"])
    assert [
        each["batch_size"] for each in json.loads(next(folder.glob("steplogs/*")).read_text())["log"]["loaders"]
    ] == [5]
