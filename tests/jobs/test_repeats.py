"""Functions and layers that compute a result again."""

import pytest

from support import ask

BODY = """
import sys
def normalised(edges): return time.sleep(0.02) or edges / edges.sum()
def noisy(edges): return time.sleep(0.01) or edges * torch.rand(8, 8)
def fresh(rows): return time.sleep(0.01) or rows + 1
def changed(count): return time.sleep(0.01) or count.add_(1)
class Net(torch.nn.Linear):
    def forward(self, edges, rows):
        return super().forward(normalised(edges) + noisy(edges) + fresh(rows) + changed(count))
net, edges, count = Net(8, 8), torch.ones(8, 8), torch.ones(1)
optimizer = torch.optim.SGD(net.parameters(), 1e-6)
for _ in range(60):
    net(edges, torch.ones(8, 8)).sum().backward()
    optimizer.step()
    assert sys.getprofile() is None
"""


def test_only_a_function_whose_result_stays_the_same_is_named(profiled, script):
    profiled(script(BODY), compare=False)
    found = [each for each in ask("report", "last")["findings"] if each["rule"] == "repeated_work"]
    assert [each["title"] for each in found] == ["normalised computes the same in every step"]


LAYERS = """
class Slow(torch.nn.Linear):
    def forward(self, rows): return time.sleep(0.004) or super().forward(rows)
class Leaky(torch.nn.Module):
    state = 0
    def forward(self, rows):
        self.state = time.sleep(0.002) or self.state + rows.detach()
        return rows + self.state
def decoder():
    layers = torch.nn.Sequential(Slow(8, 8), Leaky(), Slow(8, 8))
    return layers, lambda: sum(layers(rows) for rows in [torch.rand(4, 8)] * 4)
def noisy():
    layers = torch.nn.Sequential(torch.nn.Dropout(), Slow(64, 8))
    return layers, lambda: sum(layers(rows) for rows in [torch.rand(4, 64)] * 4)
def whole_data():
    layer, rows = Slow(8, 8), torch.rand(4, 8)
    return layer, lambda: layer(rows)
def labels():
    texts, images = Slow(8, 8).requires_grad_(False), Slow(8, 8)
    return images, lambda: images(torch.rand(4, 8)) * texts(torch.ones(4, 8))
model, forward = {}()
plain, optimizer = torch.nn.Module._call_impl, torch.optim.SGD(model.parameters(), 0)
for _ in range(120):
    forward().sum().backward()
    optimizer.step()
    assert torch.nn.Module._call_impl is plain
"""


@pytest.mark.quiet  # A layer is priced by its time in a single step.
@pytest.mark.parametrize(
    ("model", "titles"),
    [
        ("decoder", ["Slow (0) computes the same 4 times in a step"]),
        ("labels", ["Slow computes the same in every step"]),
        ("noisy", []),
        pytest.param("whole_data", [], marks=pytest.mark.thorough),
    ],
)
def test_only_a_layer_whose_result_could_be_used_again_is_named(profiled, script, model, titles):
    profiled(script(LAYERS.format(model)), compare=False)
    assert [each["title"] for each in ask("report", "last")["findings"] if each["rule"] == "repeated_work"] == titles


@pytest.mark.thorough
def test_a_benchmark_that_repeats_all_of_its_work_is_left_alone(profiled, script):
    body = LAYERS.partition("model, forward")[0] + "layer, forward = whole_data()\nlayer.requires_grad_(False)\n"
    profiled(script(body + "for _ in range(300): forward()"), compare=False)
    assert "repeated_work" not in [each["rule"] for each in ask("report", "last")["findings"]]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("features", "is_repeated"),
    [
        ("[trunk(rows)] * 4", True),
        ("map(trunk, rows.chunk(4))", False),
        ("[slope(slope(trunk(rows.requires_grad_()).sin()))]", False),
    ],
    ids=["one trunk for four losses", "micro-batches", "second derivatives"],
)
def test_a_kept_graph_costs_only_where_it_is_crossed_again(profiled, script, features, is_repeated):
    body = f"""
        trunk, rows = torch.nn.Sequential(*(torch.nn.Linear(256, 256) for _ in range(4))), torch.rand(512, 256)
        slope = lambda y: torch.autograd.grad(y.sum(), rows, create_graph=True)[0]
        optimizer, end = torch.optim.SGD(trunk.parameters(), 0), time.time() + 3
        while time.time() < end:
            for each in {features}:
                each.mean().backward(retain_graph=True)
            optimizer.step()
        """
    profiled(script(body), compare=False)
    found = [each for each in ask("report", "last")["findings"] if "backward passes" in each["title"]]
    assert ["retain_graph" in each["where"]["text"] for each in found] == [True] * is_repeated


LISTING = """
import glob
class Files(torch.utils.data.Dataset):
    def __init__(self): self.pattern = torch.__path__[0] + "/*/*.py"
    def __len__(self): return 100
    def __getitem__(self, i):
        names = sorted(glob.glob(self.pattern))
        return torch.full([8], len(names[i]) / 99)
layer = torch.nn.Linear(8, 8)
optimizer = torch.optim.SGD(layer.parameters(), 0)
for rows in torch.utils.data.DataLoader(Files(), 4):
    layer(rows).sum().backward()
    optimizer.step()
"""


def test_a_dataset_s_line_that_gets_the_same_values_for_each_item_is_named(profiled, script):
    profiled(script(LISTING), compare=False)
    (found,) = (each for each in ask("report", "last")["findings"] if each["rule"] == "loader_starvation")
    assert "glob.glob" in found["where"]["text"] and "Do it once" in found["fix"]
