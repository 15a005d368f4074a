"""On a GPU, only what the device waited for costs time."""

import json

import pytest

from gpu.jobs import PRELUDE
from gpu.step_logs import SIDE_BY_SIDE
from support import QUICK_TORCH, ask, profagent

pytestmark = pytest.mark.quiet


def saved(folder, source):
    (script := folder / "job.py").write_text(QUICK_TORCH + source)
    return script


def judged(gpu, case, steps, spec):
    truth = json.loads(profagent("run", "--profile", spec, "--", gpu.python, SIDE_BY_SIDE, case, steps).stdout)
    report = ask("report", "last")
    findings = [each for each in report["findings"] if each["rule"] not in ("start_up", "after_last_step")]
    return truth, report, findings


@pytest.mark.parametrize(
    ("case", "spec"),
    [
        ("runs_ahead", "torch"),
        pytest.param("hidden_work", "armed", marks=pytest.mark.thorough),
        pytest.param("hidden_garbage", "torch", marks=pytest.mark.thorough),
        ("hidden_loader", "armed"),
    ],
)
def test_host_work_that_the_device_does_not_wait_for_is_no_finding(gpu, case, spec):
    truth, report, findings = judged(gpu, case, 160, spec)
    assert findings == []
    assert report["mean_step_ms"] == pytest.approx(1000 * truth["step"], rel=0.25)


@pytest.mark.parametrize("spec", [pytest.param("armed", marks=pytest.mark.thorough), "torch"])
def test_a_read_that_lets_the_device_run_dry_is_named_with_what_the_host_does_then(gpu, spec):
    _, _, findings = judged(gpu, "exposed_work", 120, spec)
    assert "log_metrics" in json.dumps(findings[0]) and "augment" in json.dumps(findings[0])


@pytest.mark.thorough
def test_a_call_that_keeps_the_gil_costs_only_what_the_device_did_not_hide(gpu):
    truth, _, findings = judged(gpu, "half_hidden_work", 25, "armed")
    assert "usleep" in findings[0]["where"]["text"]
    assert findings[0]["step_share"] == pytest.approx(truth["idle"], abs=0.12)


def test_a_loader_s_stalls_outside_every_window_are_found(gpu):
    _, _, findings = judged(gpu, "rare_stalls", 160, "torch")
    assert "loader" in findings[0]["title"]


def test_an_upload_without_a_loader_is_found_at_its_line(gpu, tmp_path):
    script = saved(
        tmp_path, PRELUDE + "rows = torch.ones(1 << 26)\nfor _ in range(110):\n    rows.to('cuda')\n    train(1)\n"
    )
    profagent("run", "--", gpu.python, script)
    (finding,) = (each for each in ask("report", "last")["findings"] if each["rule"] == "pageable_copies")
    assert finding["where"]["text"] == "rows.to('cuda')" and "DataLoader" not in finding["fix"]


def test_a_loader_whose_batches_are_on_the_device_is_not_told_to_fork(gpu, tmp_path):
    script = saved(
        tmp_path,
        PRELUDE + "import time\nclass Rows(torch.utils.data.IterableDataset):\n    def __iter__(self):\n"
        "        return (time.sleep(0.02) or torch.ones(8, device='cuda') for _ in range(60))\n"
        "for _ in torch.utils.data.DataLoader(Rows()):\n    train(1)\n",
    )
    profagent("run", "--profile", "armed", "--", gpu.python, script)
    (finding,) = (each for each in ask("report", "last")["findings"] if each["rule"] == "loader_starvation")
    assert "on the GPU already" in finding["message"] and "num_workers" not in finding["fix"]


POOLING = """
layer, x = torch.nn.Linear(96, 96).cuda(), torch.ones(64, 80, 96).cuda()
optimizer, end = torch.optim.SGD(layer.parameters(), 0.1), time.time() + 3
while time.time() < end:
    h = layer(x)
    torch.stack({pieces}).sum().backward()
    optimizer.step()
"""


@pytest.mark.parametrize(
    ("pieces", "rule"),
    [
        ("[h[i, :9].mean(0) for i in range(64)]", "tiny_operators"),
        pytest.param("[h.sum() * len([row[0, 0].item() for row in h])]", "tiny_operators", marks=pytest.mark.thorough),
        ("[h[:, t].tanh() for t in range(80)]", "small_batch"),
    ],
    ids=["over items", "reads of items", "over time"],
)
def test_a_larger_batch_is_no_fix_for_a_loop_over_its_items(gpu, tmp_path, pieces, rule):
    script = saved(tmp_path, "import time, torch" + POOLING.format(pieces=pieces))
    profagent("run", "--", gpu.python, script)
    found = [each for each in ask("report", "last")["findings"] if each["rule"] in ("tiny_operators", "small_batch")]
    assert [(each["rule"], ".tolist()" in each["fix"]) for each in found] == [(rule, ".item()" in pieces)]


UPLOADING = """
class Net(torch.nn.Linear):
    def forward(self, x, links):
        return links.to(x.device) @ super().forward(x)
net, x, links = Net(64, 64).cuda(), torch.ones(4000, 64).cuda(), torch.ones(4000, 4000)
optimizer, end = torch.optim.SGD(net.parameters(), 0.1), time.time() + 4
while time.time() < end:
    net(x, links).sum().backward()
    optimizer.step()
"""
OFFLOADING = """
net, x, end = torch.nn.Linear(4096, 4096), torch.ones(64, 4096).cuda(), time.time() + 4
while time.time() < end:
    with torch.no_grad():
        net.cuda()(x); net.cpu()
"""
HOOK_IN_A_CLOSURE = """
net, x = torch.nn.Linear(64, 64).cuda(), torch.ones(64, 64).cuda()
optimizer, end = torch.optim.Adam(net.parameters()), time.time() + 4
def summarise():
    return sum(each * each for each in range(200_000))
def closure():
    net(x).sum().backward()
    summarise()
while time.time() < end:
    optimizer.step(closure)
"""


@pytest.mark.parametrize(
    ("source", "rule", "text"),
    [(UPLOADING, "pageable_copies", "links.to"), (HOOK_IN_A_CLOSURE, "host_code", "each * each")],
    ids=["an upload in forward", "a hook in the optimizer's closure"],
)
def test_a_cost_inside_a_call_of_torch_s_is_found_at_its_own_line(gpu, tmp_path, source, rule, text):
    script = saved(tmp_path, "import time, torch" + source)
    profagent("run", "--", gpu.python, script)
    finding = ask("report", "last")["findings"][0]
    assert finding["rule"] == rule and text in finding["where"]["text"]
    assert "copy_ is bound by" not in profagent("report", "last").stdout


def test_a_model_that_moves_back_and_forth_is_told_to_stay(gpu, tmp_path):
    script = saved(tmp_path, "import time, torch" + OFFLOADING)
    profagent("run", "--", gpu.python, script)
    assert ask("report", "last")["findings"][0]["title"].startswith("A model moves between")


NARROW_PRODUCTS = """
net, links = torch.nn.Linear(30000, 8).cuda(), torch.ones(30000, 30000, device="cuda")
optimizer = torch.optim.SGD(net.parameters(), 0.1)
for _ in range(600):
    net(links).sum().backward()
    optimizer.step()
"""


def test_a_narrower_format_at_best_halves_products_that_wait_for_memory(gpu, tmp_path):
    script = saved(tmp_path, "import time, torch" + NARROW_PRODUCTS)
    profagent("run", "--", gpu.python, script)
    finding = ask("report", "last")["findings"][0]
    assert finding["cause"] == "precision" and finding["step_share"] < 0.7 and ".bfloat16()" in finding["fix"]


def test_a_host_that_runs_far_ahead_keeps_its_model_s_line_and_its_last_evaluation(gpu, tmp_path):
    script = saved(
        tmp_path,
        """import time, torch
class Rows:
    def __len__(self): return 10
    def __getitem__(self, index): return time.sleep(0.2) or torch.ones(8192)
model, rows = torch.nn.Linear(8192, 8192, device="cuda"), torch.ones(2048, 8192, device="cuda")
optimizer = torch.optim.SGD(model.parameters(), 0)
for step in range(1, 161):
    model(rows).sum().backward()
    optimizer.step()
    if step % 40 == 0:
        rows.sum().item()
for batch in torch.utils.data.DataLoader(Rows()):
    batch.cuda()
""",
    )
    profagent("run", "--profile", "armed", "--", gpu.python, script)
    top = {each["name"]: each for each in ask("report", "last")["time"]["parts"]}
    assert top["steps"]["parts"][0]["where"]["line"] == 9
    assert top["after the last step"]["seconds"] == pytest.approx(2, abs=0.5)


def test_an_evaluation_in_each_step_is_priced_by_the_device_s_work(gpu, tmp_path):
    body = """
model = torch.nn.Sequential(*(torch.nn.Linear(2048, 2048) for _ in range(4))).cuda()
optimizer, held_out = torch.optim.SGD(model.parameters(), 0), torch.ones(3 * 2048, 2048, device="cuda")
for _ in range(300):
    model.train()(torch.ones(2048, 2048, device="cuda")).sum().backward()
    optimizer.step()
    model.eval()(held_out).mean().item()
"""
    profagent("run", "--", gpu.python, saved(tmp_path, "import torch" + body))
    (found,) = [each for each in ask("report", "last")["findings"] if each["cause"] == "evaluation"]
    assert "held_out" in found["where"]["text"] and found["step_share"] == pytest.approx(0.48, abs=0.1)


def test_saving_in_each_step_is_one_finding_with_its_waits_and_copies(gpu, tmp_path):
    body = "weights = [torch.ones(1 << 20, device='cuda') for _ in range(20)]\n"
    body += f"for _ in range(40):\n    train(1)\n    torch.save(weights, '{tmp_path}/last.pt')\n"
    profagent("run", "--", gpu.python, saved(tmp_path, PRELUDE + body))
    (found,) = [each for each in ask("report", "last")["findings"] if each["step_share"]]
    assert found["cause"] == "checkpoint" and found["step_share"] > 0.85
