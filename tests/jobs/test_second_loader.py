"""Real jobs with a loader that only some steps read."""

import pytest

from support import ask

pytestmark = pytest.mark.slow

ROWS = """
from torch.utils.data import DataLoader
class Rows(torch.utils.data.Dataset):
    def __init__(self, sleep): self.sleep = sleep
    def __len__(self): return 8
    def __getitem__(self, at): return time.sleep(self.sleep) or torch.ones(4)
"""
VALIDATES = """
training = DataLoader(torch.ones(10, 4))
validation = DataLoader({validation})
optimizer = torch.optim.SGD(model.parameters(), 1e-6)
for epoch in range({epochs}):
    for batch in training:
        model(batch).sum().backward()
        time.sleep(0.002)
        optimizer.step()
    with torch.no_grad():
        for batch in validation:
            model(batch)
"""


def part(tree, *names):
    for name in names:
        tree = next((each for each in tree["parts"] if each["name"] == name), {"seconds": 0, "parts": []})
    return tree["seconds"]


@pytest.mark.parametrize(("sleep", "epochs"), [(0.05, 5), (0.005, 30)], ids=["long", "briefer than other pauses"])
def test_a_validation_loader_s_waits_are_pauses_and_no_part_of_a_step(profiled, script, sleep, epochs):
    profiled(script(ROWS + VALIDATES.format(validation=f"Rows({sleep})", epochs=epochs)), "armed", compare=False)
    report, slept = ask("report", "last"), 8 * sleep * (epochs - 1)
    assert part(report["time"], "pauses", "a loader that pauses read") >= slept
    assert part(report["time"], "steps", "outside the model", "data loader") < slept / 4
    finding = report["findings"][0]
    assert (finding["rule"], finding["step_share"]) == ("loader_starvation", None)
    assert finding["where"]["text"].startswith("validation =") and f"{epochs - 1} pauses" in finding["message"]
    assert "num_workers=" in finding["fix"]


def test_workers_that_start_for_each_validation_are_told_to_stay(profiled, script):
    loader = "Rows(0), num_workers=1, worker_init_fn=lambda _: time.sleep(0.3)"
    profiled(script(ROWS + VALIDATES.format(validation=loader, epochs=6)), "armed", compare=False)
    finding = ask("report", "last")["findings"][0]
    assert (finding["rule"], finding["step_share"]) == ("worker_restarts", None)
    assert finding["where"]["text"].startswith("validation =") and finding["message"].startswith("5 epochs")


def test_tasks_that_take_turns_and_accumulate_make_no_pauses(profiled, script):
    job = """
first = DataLoader(Rows(0.01), 2)
second = DataLoader(Rows(0.01), 2)
optimizer = torch.optim.SGD(model.parameters(), 1e-6)
for loader in (first, second) * 8:
    for batch in loader:
        model(batch).sum().backward()
    optimizer.step()
"""
    profiled(script(ROWS + job), "armed", compare=False)
    tree = ask("report", "last")["time"]
    assert part(tree, "pauses", "a loader that pauses read") == 0
    assert part(tree, "steps", "outside the model", "data loader") > 1


def test_the_making_of_an_epoch_s_only_batch_is_no_cost_of_starting_workers(profiled, script):
    loader = "Rows(0.05), 8, num_workers=1"
    job = VALIDATES.format(validation="Rows(0)", epochs=6).replace("torch.ones(10, 4)", loader)
    profiled(script(ROWS + job), "armed", compare=False)
    assert ask("report", "last")["findings"][0]["rule"] == "loader_starvation"


def test_loaders_of_other_datasets_are_not_told_to_keep_their_workers(profiled, script):
    job = """
optimizer = torch.optim.SGD(model.parameters(), 1e-6)
for rows in [Rows(0) for _ in range(6)]:
    for batch in DataLoader(rows, num_workers=1, worker_init_fn=lambda _: time.sleep(0.3)):
        model(batch).sum().backward()
        optimizer.step()
"""
    profiled(script(ROWS + job), "armed", compare=False)
    assert "ConcatDataset" in ask("report", "last")["findings"][0]["fix"]
