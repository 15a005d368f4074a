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
        def save():
            torch.save(model.state_dict(), "model.pt")
            time.sleep(1.5)
        for step in range(1, 25):
            model(torch.ones(256, 256)).sum().backward()
            optimizer.step()
            if step == 6:
                save()
        """
    outcome = profiled(script(job), compare=False)
    assert ask("report", "last")["windows"] == ["steps5-9", "steps11-15"]
    (work,) = Path(outcome.status["path"]).glob("work/*")
    assert json.loads(work.read_text())["step"] == 18
