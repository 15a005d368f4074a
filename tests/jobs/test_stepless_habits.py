"""Slow habits in real programs that make no steps."""

import pytest

from support import ask

pytestmark = pytest.mark.slow

LOOP = """
import copy, subprocess
table = [{{"id": each}} for each in range(5000)]
end = time.time() + 4
while time.time() < end:
    {}
"""


@pytest.mark.parametrize(
    ("line", "fixes"),
    [("copy.deepcopy(table)", ["Copy once"]), ("subprocess.run(['sleep', '1'])", [])],
    ids=["a habit", "a sweep"],
)
def test_a_loop_gets_the_fix_of_its_habit(profiled, script, line, fixes):
    profiled(script(LOOP.format(line)), compare=False)
    found = [each for each in ask("report", "last")["findings"] if each["rule"] == "host_code"]
    assert [(each["fix"].partition(",")[0], each["where"]["text"]) for each in found] == [(e, line) for e in fixes]
