import ast
import random
import re
from pathlib import Path

import pytest

from profagent._ship import source_repeats

IMPORTS = "import glob, json, random, time, numpy as np, pandas as pd, torch, mine; from torch import nn\n"
DATASET = """class Data:
 def __init__(self, path):
  self.path, self.seen = path, 0
  self.table = pd.read_csv(path)
  self.cache = {{}}
 def __getitem__(self, i):
  {}
"""
MODEL = """class Net(nn.Module):
 def __init__(self, edges, width):
  self.edges, self.width = edges, width
  self.scale = nn.Parameter(torch.ones(width))
  self.layer = nn.Linear(width, width)
  self.register_buffer("mean", torch.zeros(width))
 def forward(self, x):
  {}
"""
LOOP = """data = load(); w = torch.ones(9, requires_grad=True)
for x in loader:
  {}
  loss.backward()
"""
# A line that ends in "# same" repeats as a whole. With names after that, only its calls of those do.
CASES = [
    (DATASET, "files = sorted(glob.glob(self.path))  # same\nreturn np.load(files[i])"),
    (DATASET, "with open(self.path) as file:  # same\n rows = json.load(file)  # same\nreturn rows[i]"),
    (DATASET, "return open(self.path).readlines()[i]  # same readlines open"),
    (DATASET, "kept = self.table[self.table['age'] > 18].dropna()  # same\nreturn kept.iloc[i]"),
    (DATASET, "return np.load(f'{self.path}/{i}.npy')"),
    (DATASET, "self.seen += 1\nreturn np.load(self.path + str(self.seen))"),
    (DATASET, "self.cache[i] = 1\nreturn sorted(self.cache)"),
    (DATASET, "return np.random.rand(9), self.table.sample(8), time.time()"),
    (DATASET, "return mine.load(self.path)"),
    (DATASET, "image = np.ones((9, 9))\nimage[i] = 0\nreturn image"),
    (MODEL, "degree = self.edges.sum(1).rsqrt()  # same\nreturn x * degree"),
    (MODEL, "mask = torch.ones(x.shape[1], x.shape[1]).tril()  # same\nreturn x @ mask"),
    (MODEL, "rows = []\nfor k in range(self.width):  # same\n rows.append(np.sin(k))\nreturn x + rows"),
    (MODEL, "return x * self.scale.exp()"),
    (MODEL, "return x + self.layer(self.edges)"),
    (MODEL, "return x + self.layer.weight.sum()"),
    (MODEL, "self.mean.mul_(0.9)\nreturn x - self.mean.exp()"),
    (MODEL, "return x + torch.randn(self.width)"),
    (MODEL, "return x + nn.functional.dropout(self.edges)"),
    (LOOP, "centre = data.mean(0)  # same\nloss = model(x - centre)"),
    (LOOP, "loss = model(data)"),
    (LOOP, "loss = (data @ w).sum()"),
    (LOOP, "data = data.sqrt()"),
    (LOOP, "centre = data.mean(0)\ndata[0] = x"),
    (LOOP, "centre = data.mean(0)\nupdate(data)"),
    (LOOP, "torch.save(data, 'data.pt')"),
    (LOOP, "torch.save(model, 'best.pt')\nbest = torch.load('best.pt')"),
    (LOOP, "while time.time() < x: size = len(data)"),
    (LOOP, "is_done = False"),
    ("for attempt in range(3):\n  {}\n  break", "rows = np.load(path)"),
]


@pytest.mark.parametrize(("around", "body"), CASES, ids=[body for _, body in CASES])
def test_only_what_reads_nothing_that_changes_repeats(around, body):
    source = IMPORTS + around.format(body.replace("\n", "\n  "))
    marks = (re.search("# same(.*)", line) for line in source.splitlines())
    expected = {at: set(mark[1].split()) for at, mark in enumerate(marks, 1) if mark}
    first = around[: around.index("  {}\n")].count("\n") + 2
    found = source_repeats.in_file("job.py", ast.parse(source))
    assert {each.first: set(each.calls) for each in found if each.first >= first} == expected


def test_a_long_chain_of_branches_is_followed():
    branches = "".join(f"  elif size == {n}:\n   y = torch.eye({n})\n" for n in range(60))
    source = f"import torch\nfor x in loader:\n  if x:\n   pass\n{branches}  else:\n   y = x"
    assert len(source_repeats.in_file("job.py", ast.parse(source))) == 60


def test_any_code_gives_only_its_own_lines():
    for path in random.Random(0).sample(sorted(Path(ast.__file__).parent.glob("*.py")), 8):
        text = path.read_bytes()
        found = source_repeats.in_file("job.py", ast.parse(text))
        assert all(0 < each.first <= each.last <= len(text.splitlines()) for each in found)
