import ast
import random
from pathlib import Path

import pytest

from profagent._ship import source_loops

SEPARATE = [
    "for a, b in pairs:\n a.data.copy_(0.9 * a.data + 0.1 * b.data)",
    "for k, v in weights.items():\n kept[k] = 0.9 * kept[k] + v",
    "for p in weights:\n if p.grad is not None:\n  norm = p.grad.norm()\n  total += norm.item() ** 2",
    "for c in range(9):\n hit = guess == c\n scores.append(hit.sum())",
    "for i in range(9):\n loss = loss + f(x[i]) - g(x[i])",
    "for i in range(9):\n out[:, i] = f(x[:, i]).view(out.shape[0])",
    "for head in heads:\n out = torch.cat([out, head(x)], 1)",
    "for i in range(9):\n if i % 2:\n  y = f(i)\n else:\n  y = g(i)\n count += 1\n out.append(y / count)",
    "torch.stack([head(x) for head in heads])",
    "sum(p.abs().sum() for p in weights)",
]
LINKED = [
    "for layer in layers:\n x = layer(x)",
    "for layer in layers:\n x = x + layer(x)",
    "for layer in layers:\n x += layer(x)",
    "for t in range(9):\n h, c = cell(x[t], (h, c))",
    "for t in range(9):\n self.state = cell(x[t], self.state.detach())",
    "for t in range(9):\n h[t] = cell(h[t - 1])",
    "for t in range(9):\n state[0] = cell(state[0])",
    "for t in range(9):\n path.append(cell(path[-1]))",
    "for t in range(9):\n v = v + current[t]\n spikes = v > 1\n out.append(spikes)",
    "for t in range(9):\n if t == 0:\n  h = start\n else:\n  h = cell(h)",
    "for t in range(9):\n x.add_(force(x))",
    "for t in range(9):\n yield f(t)",
    "[h := cell(h) for t in range(9)]",
    "while error > 0:\n f(x)",
]


@pytest.mark.parametrize("source", SEPARATE + LINKED)
def test_only_a_result_that_a_later_turn_reads_links_the_turns(source):
    (loop,) = source_loops.in_file("job.py", ast.parse(source))
    assert (loop.first, loop.last, loop.is_independent) == (1, source.count("\n") + 1, source in SEPARATE)


def test_any_code_gives_its_loops():
    for path in random.Random(0).sample(sorted(Path(ast.__file__).parent.glob("*.py")), 8):
        tree = ast.parse(path.read_bytes())
        found = {each.first for each in source_loops.in_file("job.py", tree)}
        assert found >= {each.lineno for each in ast.walk(tree) if isinstance(each, ast.For)}
