"""What fills a GPU's memory, and why it ran out. The simulation runs torch's real allocator."""

import json
import subprocess
import textwrap
from pathlib import Path

import pytest

from support import ask, profagent

MODELS = Path(__file__).with_name("programs") / "memory.py"
GIB = 1 << 30
MODEL = """
import os, sys, torch
from torch import nn
model = nn.Sequential(*(each for _ in range(6) for each in (nn.Linear(1024, 1024), nn.GELU()))).cuda()
optimizer = torch.optim.AdamW(model.parameters())
def step(rows=4096):
    output = model(torch.empty(rows, 1024, device="cuda"))
    output.sum().backward()
    optimizer.step()
    optimizer.zero_grad()
    return output
"""


@pytest.fixture
def gpu(simulated_gpu, monkeypatch, tmp_path):
    """Small, and apart from other tests' jobs."""
    monkeypatch.setenv("CLOCKWORK_GB", "16")
    monkeypatch.setenv("CLOCKWORK_FOLDER", str(tmp_path))
    return simulated_gpu


@pytest.fixture
def job(gpu, tmp_path):
    def run(body, spec="torch", prelude=MODEL, launcher=()):
        (script := tmp_path / "job.py").write_text(prelude + textwrap.dedent(body))
        done = profagent("run", "--profile", spec, "--", gpu.python, *launcher, script, check=False)
        return done, ask("report", "last")

    return run


def held(memory, kind):
    return sum(each["bytes"] for each in memory["holders"] if each["kind"] == kind)


def runs(gpu, *arguments):
    return subprocess.run([gpu.python, MODELS, *map(str, arguments)], capture_output=True).returncode == 0


def test_an_armed_job_s_peak_is_divided_by_kind_and_the_batch_that_is_promised_fits(gpu):
    truth = json.loads(profagent("run", "--profile", "armed", "--", gpu.python, MODELS, "language", "4").stdout)
    memory = ask("report", "last")["device_memory"]
    assert memory["peak_bytes"] == pytest.approx(truth["peak"], rel=0.02) and memory["capacity_bytes"] == 16 * GIB
    assert held(memory, "parameters") == pytest.approx(truth["parameters"], rel=0.02)
    assert held(memory, "optimizer state") == pytest.approx(truth["state"], rel=0.02)
    assert not any(each["where"] for each in memory["holders"]) and memory["batch"] == 4
    fits = memory["batch_that_fits"]
    assert runs(gpu, "language", fits) and not runs(gpu, "language", int(fits / 0.8) + 1)
    assert f"a batch of {fits} would fit" in " ".join(profagent("report", "last").stdout.split())


@pytest.mark.thorough
def test_a_peak_before_the_first_step_is_no_activation_and_does_not_limit_the_batch(job):
    steps = "for _ in range(20): step()"
    plain, prepared = (
        job(first + steps)[1]["device_memory"] for first in ("", "torch.empty(2 << 30, device='cuda')\n")
    )
    assert prepared["peak_bytes"] > 8 * GIB and held(prepared, "freed before the first step") > 7 * GIB
    assert held(prepared, "activations") == pytest.approx(held(plain, "activations"), rel=0.05)
    assert prepared["batch_that_fits"] == pytest.approx(plain["batch_that_fits"], rel=0.1)


def test_a_larger_batch_that_ends_the_job_names_the_holders_and_what_would_fit(gpu, tmp_path):
    profagent("run", "--", gpu.python, MODELS, "language", "12", "6", check=False)
    report = ask("report", "last")
    memory, ending = report["device_memory"], report["findings"][0]
    top = memory["holders"][0]
    assert (memory["ran_out"], top["kind"], top["module"]) == ("too large", "activations", "Block")
    assert "The widest activations" in top["where"]["text"] and ending["where"]["line"] == top["where"]["line"]
    assert [each["bytes"] for each in memory["holders"]] == sorted(
        (e["bytes"] for e in memory["holders"]), reverse=True
    )
    assert "larger than step 3's: 4 times" in ending["message"] and "fragment" not in report["headline"]
    assert "checkpointing of each Block" in ending["fix"] and runs(gpu, "language", memory["batch_that_fits"])
    profagent("report", "last", "--html", page := tmp_path / "page.html")
    assert "By line, over step 3" in page.read_text() and "GPU memory when it ran out" in page.read_text()


def test_the_batch_that_fits_is_counted_in_the_loader_s_items(job):
    _, report = job(
        """
        for graphs in torch.utils.data.DataLoader(range(400), 64):
            step(len(graphs) * 16384)
        """,
        "armed",
    )
    assert report["device_memory"]["batch"] == 64 and 4 < report["device_memory"]["batch_that_fits"] < 32


def test_a_loader_that_does_not_feed_the_steps_does_not_count_their_batch(job):
    _, report = job("list(torch.utils.data.DataLoader(range(400), 64))\nfor _ in range(12): step(4096)", "armed")
    assert report["device_memory"]["batch"] == 4096


def test_a_model_too_large_for_any_batch_is_told_to_shard(job):
    _, report = job(
        """
        model = nn.Sequential(*(nn.Linear(16384, 16384, device="cuda") for _ in range(6)))
        optimizer = torch.optim.AdamW(model.parameters())
        model(torch.empty(8, 16384, device="cuda")).sum().backward()
        optimizer.step()
        """,
        "armed",
        prelude="import torch; from torch import nn\n",
    )
    assert report["device_memory"]["batch_that_fits"] == 0 and "for the model and its optimizer" in report["headline"]
    assert "GPUs with FSDP" in (fix := report["findings"][0]["fix"]) and "batch" not in fix


def test_an_evaluation_with_gradients_on_is_named(job):
    _, report = job("""
        for _ in range(5): step()
        model.eval()
        total = sum(model(torch.empty(4096, 1024, device="cuda")).sum() for _ in range(1000))
        """)
    assert "eval mode with gradients on" in report["findings"][0]["message"]
    assert report["findings"][0]["fix"].startswith("Evaluate under torch.no_grad()")


def test_fragments_are_blamed_on_no_tensor(job):
    _, report = job(
        """
        size, pins = 1 << 30, []
        for _ in range(15):
            torch.empty(size, dtype=torch.uint8, device="cuda")
            pins += [torch.empty(size // 2, dtype=torch.uint8, device="cuda") for _ in range(2)]
        del pins[::2]
        torch.empty(3 * size, dtype=torch.uint8, device="cuda")
        """,
        "armed",
        prelude="import torch\n",
    )
    assert "fragmented: 8.05 GB" in report["headline"] and "expandable_segments" in report["findings"][0]["fix"]


def test_a_leak_is_not_mended_by_a_smaller_batch(job):
    _, report = job("""
        kept = []
        while True:
            kept.append(step(65536).softmax(-1))
        """)
    memory, ending = report["device_memory"], report["findings"][0]
    assert "each step keeps 268 MB" in report["headline"] and "kept.append" in ending["where"]["text"]
    assert (memory["ran_out"], memory["batch_that_fits"]) == ("leaking", None)
    assert memory["holders"][0]["kind"] == "other tensors" and held(memory, "activations") < 4 * GIB


def test_ranks_that_load_onto_gpu_0_crowd_it(job, monkeypatch):
    monkeypatch.setenv("CLOCKWORK_DEVICES", "2")
    _, report = job(
        """
        import os, time, torch, torch.distributed as dist
        dist.init_process_group("gloo")
        if dist.get_rank():
            checkpoint = torch.empty(6 << 30, dtype=torch.uint8, device="cuda:0")
        time.sleep(2)
        dist.barrier()
        own = [torch.empty(1 << 30, dtype=torch.uint8, device=dist.get_rank()) for _ in range(12)]
        time.sleep(30)
        """,
        "armed",
        prelude="",
        launcher=("-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"),
    )
    assert "1 other rank also took memory on its GPU" in report["headline"]
    assert "set_device" in report["findings"][0]["fix"] and report["device_memory"]["outside_bytes"] > 6 * GIB


def test_an_error_that_the_job_survives_is_no_ending(job):
    _, report = job("""
        try:
            step(1 << 20)
        except torch.OutOfMemoryError:
            pass
        for _ in range(6): step()
        """)
    assert report["ending"]["how"] == "finished" and report["device_memory"]["ran_out"] is None
    assert report["device_memory"]["peak_bytes"] < GIB and "memory" not in report["headline"]


def test_a_job_s_own_history_is_as_without_profagent_and_its_snapshot_can_be_read(job, gpu, tmp_path):
    done, _ = job(f"""
        step()
        torch.cuda.memory._record_memory_history(stacks="python")
        for _ in range(5): step(65536)
        print(sum(each["action"] == "alloc" for each in torch.cuda.memory._snapshot()["device_traces"][0]))
        print(torch.cuda.max_memory_allocated())
        torch.cuda.memory._dump_snapshot("{tmp_path}/own.pickle")
        """)
    assert done.stdout == subprocess.run([gpu.python, tmp_path / "job.py"], capture_output=True, text=True).stdout
    memory = ask("report", tmp_path / "own.pickle")["device_memory"]
    assert memory["peak_bytes"] == pytest.approx(int(done.stdout.split()[1]), rel=0.02)
    assert (memory["holders"][0]["kind"], memory["holders"][0]["where"]["function"]) == ("activations", "step")


def test_without_torch_s_cache_the_job_runs_as_ever(job, monkeypatch):
    monkeypatch.setenv("PYTORCH_NO_CUDA_MEMORY_CACHING", "1")
    done, report = job("for _ in range(12): step()")
    assert done.returncode == 0 and report["device_memory"] is None and not any("fault" in e for e in report["notes"])


@pytest.mark.quiet
def test_an_allocator_that_must_empty_its_cache_in_each_step_is_a_part_of_the_time(job):
    _, report = job("""
        side = torch.cuda.Stream()
        for _ in range(150):
            for stream in (side, torch.cuda.current_stream()):
                with torch.cuda.stream(stream):  # Neither can use the other's cached blocks.
                    [torch.empty(200 << 20, dtype=torch.uint8, device="cuda") for _ in range(50)]
            step(64)
        """)
    (finding,) = (each for each in report["findings"] if each["rule"] == "allocator_calls")
    assert report["device_memory"]["retries"] > 150 and "gave its whole cache back" in finding["message"]
    assert finding["step_share"] > 0.3


def test_a_tiny_batch_predicts_no_exact_size(gpu, tmp_path):
    (script := tmp_path / "job.py").write_text(
        "import torch\nnet = torch.nn.Linear(8, 8).cuda()\noptimizer = torch.optim.SGD(net.parameters(), 0.1)\n"
        "for _ in range(30):\n    net(torch.ones(4, 8).cuda()).relu().sum().backward()\n    optimizer.step()\n"
    )
    profagent("run", "--profile", "armed", "--", gpu.python, script)
    assert "a batch over 100 times as large would fit" in " ".join(profagent("report", "last").stdout.split())


def test_keeping_the_allocator_s_history_makes_torch_print_nothing(job):
    done, report = job(
        """
        import time
        class Rows:
            def __len__(self): return 3
            def __getitem__(self, at):
                with torch.profiler.record_function("a worker must not ask for the device"): return at
        for epoch in range(3):
            for _ in torch.utils.data.DataLoader(Rows(), num_workers=1): step()
        end = time.monotonic() + 3
        while time.monotonic() < end: torch.empty(1, device="cuda")  # The probe's own thread ends the history.
        """
    )
    assert [line for line in done.stderr.splitlines() if not line.startswith("profagent")] == []
    assert held(report["device_memory"], "activations") > 6 * 4096 * 1024 * 4


def test_an_epoch_s_short_last_batch_is_not_the_one_that_the_report_compares_with(job):
    _, report = job("""
        loader = torch.utils.data.DataLoader(range(2 * 4096 + 512), 4096)
        for epoch in range(5):
            for rows in loader: step(len(rows))
        """)
    assert report["device_memory"]["batch"] == 4096


def test_what_the_first_census_costs_is_profiling_and_no_start_up_of_the_job(job):
    body = """
        import time
        model, snapshot = torch.nn.Linear(8, 8).cuda(), torch.cuda.memory._snapshot
        torch.cuda.memory._snapshot = lambda: time.sleep(1) or snapshot()
        with torch.no_grad():
            for _ in range(40): model(torch.empty(2, 8, device="cuda"))
        """
    parts = {each["name"]: each["seconds"] for each in job(body, "armed", "import torch\n")[1]["time"]["parts"]}
    assert parts["profiling"] >= 0.9 and parts["steps"] < 0.5
