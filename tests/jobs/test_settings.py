"""What the probe learns from a real job: its settings, its items, its collections and the shapes of one step."""

import json
import sys
from pathlib import Path

import pytest
from pytest import approx

from profagent._probe import origins
from support import ask

pytestmark = pytest.mark.slow

MODEL = """
    import gc, json
    from torch import nn
    from torch.utils.flop_counter import FlopCounterMode, sdpa_backward_flop_count, sdpa_flop_count

    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.embed, self.head = nn.Embedding(50, 24), nn.Linear(24, 77)
            self.convolutions = nn.Sequential(
                nn.Conv1d(24, 16, 3, stride=2, padding=2, dilation=2), nn.ConvTranspose1d(16, 24, 4, stride=2)
            )

        def forward(self, attention_mask, input_ids, attend=True):
            x = self.convolutions(self.embed(input_ids).transpose(1, 2)).transpose(1, 2).contiguous()
            if attend:
                x = nn.functional.scaled_dot_product_attention(x[:, None], x[:, None], x[:, None])[:, 0]
            return self.head(x @ x.transpose(1, 2) @ x).square().mean()

    net, ids = Model(), torch.randint(50, (2, 20))
    mask = (torch.arange(20) < 5).long().expand(2, 20)
    with FlopCounterMode(display=False) as counter:
        net(mask, ids, attend=False).backward()
    heads = (2, 1, 22, 24)
    print(2 * (counter.get_total_flops() + sdpa_flop_count(*[heads] * 3) + sdpa_backward_flop_count(*[heads] * 4)))

    optimizer = torch.optim.AdamW(net.parameters(), fused=True)
    torch.set_float32_matmul_precision("high")
    torch.backends.cudnn.benchmark = True
    loader = torch.utils.data.DataLoader(range(40), 4, num_workers=1, prefetch_factor=3)
    for epoch in range(4):
        for _ in loader:
            for micro_batch in range(2):
                with torch.autocast("cpu", torch.bfloat16):
                    loss = net(attention_mask=mask, input_ids=ids)
                with torch.autograd.set_detect_anomaly(True):
                    loss.backward()
            optimizer.step()
            time.sleep(0.01)
            gc.collect(0)
"""


def test_a_larger_batch_is_more_work_where_time_comes_first(profiled, script):
    body = """
        net = torch.nn.Sequential(torch.nn.GRU(4, 4))
        optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
        for _ in range(8):
            net(torch.ones(5, 3, 4))[0].sum().backward()
            optimizer.step()
        """
    profiled(script(body), "armed", compare=False)
    assert [ask("compare", "last", "last")[key] for key in ("unit", "a_items")] == ["tokens", 15]


@pytest.mark.parametrize(
    ("batches", "arranged"),
    [("[ids.T] * 8", "x"), ("torch.utils.data.DataLoader(ids.repeat(8, 1), 3)", "x.T")],
    ids=["time comes first", "the model transposes a loader's batch"],
)
def test_a_recurrent_model_s_batch_is_not_its_sequence_length(profiled, script, batches, arranged):
    body = f"""
        class Net(torch.nn.Sequential):
            def forward(self, x):
                return super().forward({arranged})[0]
        net, ids = Net(torch.nn.Embedding(9, 4), torch.nn.GRU(4, 4)), torch.tensor([[1, 2, 3, 4, 5, 0, 0]] * 3)
        optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
        for batch in {batches}:
            net(batch).sum().backward()
            optimizer.step()
        """
    folder = Path(profiled(script(body), "armed", compare=False).status["path"])
    log = json.loads(next(folder.glob("steplogs/*")).read_text())["log"]
    assert {tuple(each[1:]) for each in log["items"]} == {(3, 15, 6, 21, 0)}


@pytest.mark.slow
def test_a_job_s_settings_items_and_flops(profiled, script, monkeypatch):
    monkeypatch.setenv("NCCL_DEBUG", "WARN")
    monkeypatch.setenv("HF_TOKEN", "hf_secret")
    outcome = profiled(script(MODEL, compiler=True), compare=False)
    report, folder = ask("report", "last"), Path(outcome.status["path"])
    expected = {
        "autocast": "bfloat16", "dtype": "float32", "tf32_products": True, "cudnn_benchmark": True,
        "anomaly_detection": True, "optimizer": "AdamW", "optimizer_mode": "fused", "compiled": False, "wrapper": "none",
        "micro_batches": 2, "model_device": "cpu", "batch_size": 4, "loader_workers": 1, "prefetch_factor": 3,
    }  # fmt: skip
    assert {key: report["settings"].get(key) for key in expected} == expected
    assert report["settings"]["variables"]["NCCL_DEBUG"] == "WARN" and "hf_secret" not in json.dumps(report)
    assert report["settings"]["worker_cpus"] == report["settings"]["cpus"]

    log = json.loads(next(folder.glob("steplogs/*")).read_text())["log"]
    assert {tuple(each[1:]) for each in log["items"]} == {(4, 20, 60, 80, 0)}
    assert log["restarts"][0] == 3 and log["cpu"][0] > 10
    assert log["garbage"]["calls"] == approx(log["garbage"]["steps"], abs=2) and log["garbage"]["calls"] > 5

    (work,) = (json.loads(path.read_text()) for path in folder.glob("work/*"))
    assert (work["flops"], work["odd_size"]) == (int(outcome.done.stdout), 77)
    assert (outcome.steps, report["windows"]) == ([[5, 6, 7, 8, 9]], ["steps5-9"])
    assert report["throughput"]["mfu"] is None  # A CPU's peak is not known.
    (anomaly,) = (each for each in report["findings"] if each["rule"] == "anomaly_detection")
    assert anomaly["where"]["text"] == "with torch.autograd.set_detect_anomaly(True):"


@pytest.mark.parametrize("given", ["[{'input_ids': ids}], labels", "labels"], ids=["pairs of texts", "numbers"])
def test_a_batch_is_not_taken_for_one_item(profiled, script, given):
    body = f"""
        class Loss(torch.nn.Linear):
            def forward(self, *_): return self.weight.sum()
        net = Loss(1, 1)
        optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
        for ids, labels in torch.utils.data.DataLoader([(torch.arange(5), 0.5)] * 128, 16):
            net({given}).backward()
            optimizer.step()
        """
    folder = Path(profiled(script(body), "armed", compare=False).status["path"])
    assert {each[1] for each in json.loads(next(folder.glob("steplogs/*")).read_text())["log"]["items"]} == {16}


def test_the_line_that_makes_an_optimizer_is_kept_however_deep_in_a_library():
    source = "def set_up(depth):\n    if depth: return set_up(depth - 1)\n    origins.note(set_up, sys._getframe())"
    exec(compile(source, "/env/site-packages/plans.py", "exec"), library := {"sys": sys, "origins": origins})
    library["set_up"](30)
    stack = origins.made_at[library["set_up"]]
    assert (stack[0][1], stack[-1][0]) == (3, __file__) and len(stack) < 30
