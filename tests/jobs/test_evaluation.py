"""Real jobs that run their model without gradients in every step."""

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
