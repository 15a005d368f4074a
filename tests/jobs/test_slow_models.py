"""Real models that keep their cores busy, and could do the same work sooner."""

import os
import subprocess
import sys

import pytest

from profagent._advice.host.thread_count import KEEP_THREADS
from support import ask, profagent

pytestmark = pytest.mark.quiet

LOOP = """
from torch import nn
from torch.utils.checkpoint import checkpoint
class Net(nn.Module):
    def __init__(self, layer): super().__init__(); self.layer = layer
    def forward(self, x): return forward(self.layer, x)
{model}
net = Net(layer)
optimizer, end = torch.optim.SGD(net.parameters(), 1e-6), time.time() + 4
while time.time() < end:
    net(x).mean().backward()
    optimizer.step()
"""
PLAIN = "\nforward = lambda layer, x: layer(x)"
MODELS = {
    "recomputation": """
layer, x = nn.Sequential(*(nn.Linear(512, 512) for _ in range(4))), torch.ones(512, 512)
forward = lambda layer, x: checkpoint(layer, x, use_reentrant=False)""",
    "recurrent_cells": """
layer, x = nn.GRUCell(8, 32), torch.ones(100, 4, 8)
def forward(cell, x, state=None):
    for row in x: state = cell(row, state)
    return state""",
    "channels_first": "layer, x = nn.Conv2d(64, 64, 5, groups=64), torch.ones(16, 64, 28, 28)" + PLAIN,
    "activation_by_hand": """
layer, x = nn.Linear(32, 256), torch.ones(2048, 32)
def gelu(x): return 0.5 * x * (1 + torch.tanh(0.8 * (x + 0.04 * torch.pow(x, 3))))
forward = lambda layer, x: gelu(layer(x))""",
    "spinning_threads": """
torch.set_num_threads(2)
torch.ones(1000, 1000).sum()  # Starts the threads. A step that needed them would stall whenever one lost its core.
layer, x = nn.Sequential(nn.PReLU(), *(nn.ReLU() for _ in range(1000))), torch.ones(64, 64)"""
    + PLAIN,
}


@pytest.mark.parametrize("rule", MODELS)
def test_the_cause_is_among_the_findings(rule, profiled, script):
    profiled(
        script(LOOP.format(model=MODELS[rule]), compiler=True),
        compare=False,
        env=os.environ | {"MALLOC_TRIM_THRESHOLD_": "1000000000", "OMP_WAIT_POLICY": "ACTIVE"},
    )
    assert rule in [each["rule"] for each in ask("report", "last")["findings"]]


def test_a_loader_and_an_optimizer_are_known_by_the_lines_that_made_them(profiled, script):
    body = """
class Slow:
    def __len__(self): return 40
    def __getitem__(self, at): return time.sleep(0.05) or at
unused = torch.utils.data.DataLoader(range(9), num_workers=1)
batches = torch.utils.data.DataLoader(Slow(), None, num_workers=1)
optimizer = train(1)
for _ in batches: train(1, optimizer)
"""
    profiled(script(body), compare=False)
    finding = ask("report", "last")["findings"][0]
    assert finding["where"]["text"].startswith("batches = ") and "mostly waiting" in finding["message"]


def test_the_line_that_keeps_the_threads_spares_a_loader_s_workers():
    source = f"""
import torch
torch.set_num_threads(2)
{KEEP_THREADS.format(2)}
torch.set_num_threads(1)
in_a_worker, = torch.utils.data.DataLoader([0], num_workers=1, collate_fn=lambda _: torch.get_num_threads())
assert (torch.get_num_threads(), in_a_worker) == (2, 1)
"""
    subprocess.run([sys.executable, "-c", source], check=True)


OUTSIDE_MODULES = """
sys.path.insert(0, "site-packages")
from geometry import distance
x, optimizer, end = torch.ones(600, 600), torch.optim.SGD(model.parameters(), 1e-6), time.time() + 3
while time.time() < end:
    loss = model(torch.ones(2, 4)).sum() * distance({rows})
    loss.backward()
    optimizer.step()
"""


@pytest.mark.parametrize(("rows", "is_host_code"), [("x", False), ("x.numpy()", True)])
def test_a_library_s_operators_are_work_also_outside_a_module(profiled, script, tmp_path, rows, is_host_code):
    (tmp_path / "site-packages").mkdir()
    (tmp_path / "site-packages/geometry.py").write_text("def distance(x): return float((x @ x).mean())")
    profiled(script(OUTSIDE_MODULES.format(rows=rows)), compare=False)
    assert ("host_code" in [each["rule"] for each in ask("report", "last")["findings"]]) == is_host_code


def test_a_line_to_paste_stays_whole_works_and_takes_none_of_the_script_s_names(profiled, script, tmp_path):
    (folder := tmp_path / "site-packages").mkdir()
    (folder / "fitting.py").write_text(
        "import torch\ndef loader(rows): return torch.utils.data.DataLoader(rows, num_workers=0)\n"
    )
    body = f"""
sys.path.insert(0, "{folder}")
import fitting
class Rows:
    def __len__(self): return 40
    def __getitem__(self, index): return time.sleep(0.05) or index
optimizer = train(1)
for _ in fitting.loader(Rows()):
    train(1, optimizer)
"""
    profiled(script("import sys" + body), "armed", compare=False)
    (code,) = (line for line in profagent("report", "last").stdout.splitlines() if line.startswith("import torch"))
    check = f"before = set(dir()); {code}; import fitting; print(fitting.loader([]).num_workers, *set(dir()) - before)"
    workers, *names = subprocess.check_output([sys.executable, "-c", check], cwd=folder, text=True).split()
    assert int(workers) > 0 and set(names) == {"before", "torch", "fitting"}


@pytest.mark.parametrize(("rows", "is_batch"), [("randint(9000, (32,))", True), ("randperm(32)", False)])
def test_without_a_loader_only_changing_inputs_are_batches(profiled, script, rows, is_batch):
    body = f"""
data, optimizer = torch.rand(9000, 4), train(1)
for _ in range(6000):
    model(data[torch.{rows}]).sum().backward()
    optimizer.step()
"""
    profiled(script(body), compare=False)
    fixes = [each["fix"] for each in ask("report", "last")["findings"] if each["rule"] == "small_batch"]
    assert ["from 32 to 128. If the number of steps is fixed, divide it by 4." in each for each in fixes] == [
        True
    ] * is_batch


@pytest.mark.parametrize(("loss", "wants_more"), [("y", True), ("(y[:, :1] - y[:, 1]).exp()", False)])
def test_a_loss_over_all_pairs_gains_nothing_from_a_larger_batch(profiled, script, loss, wants_more):
    body = f"""
net = torch.nn.Linear(4, 2)
optimizer = torch.optim.SGD(net.parameters(), 1e-9)
for _ in range(6000):
    y = net(torch.rand(48, 4))
    {loss}.sum().backward()
    optimizer.step()
"""
    profiled(script(body), compare=False)
    assert ("small_batch" in [each["rule"] for each in ask("report", "last")["findings"]]) == wants_more


@pytest.mark.parametrize(
    ("part", "workers", "is_excess"),
    [pytest.param(":1", 0, True, marks=pytest.mark.thorough), (":1", 1, True), (":", 0, False)],
)
def test_a_dataset_that_reads_a_whole_file_for_a_row_is_told_so(profiled, script, tmp_path, part, workers, is_excess):
    body = f"""
        import numpy as np
        np.save("{tmp_path}/scan.npy", np.ones((64, 1 << 16), np.float32))
        class Slices:
            def __len__(self): return 1 << 20
            def __getitem__(self, at):
                return np.load("{tmp_path}/scan.npy")[{part}].copy()
        end = time.time() + 3
        for _ in torch.utils.data.DataLoader(Slices(), 4, num_workers={workers}):
            train(1)
            if time.time() > end: break
        """
    profiled(script(body), "armed", compare=False)
    found = [each for each in ask("report", "last")["findings"] if "It reads 67.1 MB" in each["message"]]
    assert ["np.load" in each["where"]["text"] for each in found] == [True] * is_excess


def test_a_loop_over_items_is_found_beside_hotter_lines_that_are_no_such_loop(profiled, script):
    model = """
layer, x = nn.Linear(256, 256), torch.ones(200, 256)
def spread(x):
    for turn in range(12):
        x = x @ layer.weight
    return x
def pick(x):
    return torch.stack([x[at][:4].sum() for at in range(len(x))])
forward = lambda layer, x: pick(spread(layer(x)))"""
    profiled(script(LOOP.format(model=model)), compare=False)
    (finding,) = [each for each in ask("report", "last")["findings"] if each["rule"] == "tiny_operators"]
    assert finding["where"]["function"] == "pick"
