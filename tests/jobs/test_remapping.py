"""Real jobs that ask for large blocks outside any step."""

import pytest

from profagent._advice.host.page_faults import KEEP_MEMORY
from support import ask

pytestmark = pytest.mark.quiet

FILLING = """
import ctypes; ctypes.CDLL(None).prctl(41, 1, 0, 0, 0)  # No huge pages, which would make faults rare.
began = time.monotonic()
while time.monotonic() - began < 2.5:
    bytearray(100_000_000)
"""
TRAINING = """
model = torch.nn.Linear(4, 4)
optimizer = torch.optim.SGD(model.parameters(), 0.1)
{}
for _ in range(20):
    model(torch.ones(4)).sum().backward()
    optimizer.step()
"""


def messages():
    return [each["message"] for each in ask("report", "last")["findings"] if each["rule"] == "page_faults"]


def test_before_the_first_step(profiled, script):
    profiled(script(TRAINING.format(FILLING)), compare=False)
    assert ["most of it at" in each for each in messages()] == [True]


@pytest.mark.parametrize(("environment", "count"), [({}, 1), (KEEP_MEMORY, 0)], ids=["by default", "as advised"])
def test_in_a_program_without_steps(profiled, script, monkeypatch, environment, count):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    profiled(script(FILLING), compare=False)
    assert len(messages()) == count
