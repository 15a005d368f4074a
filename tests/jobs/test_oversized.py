"""Large tensors that a step could do without, and their innocent look-alikes, as real torch records them."""

import json
import subprocess
import sys

import pytest

from profagent._measure import work
from profagent._traces import kineto
from profagent._traces.stream import EventStream
from support import SCRIPTS, ask

pytestmark = pytest.mark.slow


def test_only_needless_ones_are_found(tmp_path):
    right = json.loads(subprocess.check_output([sys.executable, SCRIPTS / "oversized.py", tmp_path]))
    traces = {path.stem: kineto.read(EventStream(path))[0] for path in tmp_path.glob("*.json")}
    assert {name: [each.cause for each in work.of(trace, 1).oversized] for name, trace in traces.items()} == right


def test_it_is_priced_and_found_at_its_line(profiled, script):
    body = """
        head, hidden = torch.nn.Linear(64, 4000), torch.randn(32, 20, 64)
        optimizer = torch.optim.SGD(head.parameters(), 0.1)
        end = time.time() + 3
        while time.time() < end:
            head(hidden)[:, -1].logsumexp(1).sum().backward()
            optimizer.step()
        """
    profiled(script(body), compare=False)
    (finding,) = (each for each in ask("report", "last")["findings"] if each["rule"] == "oversized_tensor")
    assert "32 x 20 x 4,000" in finding["title"] and "[:, -1]" in finding["where"]["text"]


@pytest.mark.parametrize(("filled", "causes"), [(0.002, ["sparse"]), (0.2, [])])
def test_a_square_matrix_is_needless_only_if_it_is_nearly_all_zeros(profiled, script, filled, causes):
    body = f"""
        class Graph(torch.nn.Linear):
            def forward(self, rows): return self.links @ super().forward(rows)
        model, rows = Graph(32, 32), torch.randn(2000, 32)
        model.register_buffer("links", (torch.rand(2000, 2000) < {filled}).float())
        optimizer, end = torch.optim.SGD(model.parameters(), 0), time.time() + 3
        while time.time() < end:
            model(rows).sum().backward()
            optimizer.step()
        """
    profiled(script(body), compare=False)
    assert [each["cause"] for each in ask("report", "last")["findings"] if each["rule"] == "oversized_tensor"] == causes
