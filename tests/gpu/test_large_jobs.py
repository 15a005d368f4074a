"""Windows for jobs whose steps are too large to record, and for servers that warm up."""

import pytest
from pytest import approx

from gpu.jobs import run
from support import ask

pytestmark = pytest.mark.slow

LAYERS, WIDTH, ROWS, MICRO_BATCHES = 100, 4096, 8192, 12
ACCUMULATES = f"""
    layers = [torch.nn.Linear({WIDTH}, {WIDTH}, bias=False, device="cuda", dtype=torch.bfloat16) for _ in range({LAYERS})]
    model = torch.nn.Sequential(*layers)
    optimizer = torch.optim.SGD(model.parameters(), 0.1, fused=True)
    rows = torch.ones({ROWS}, {WIDTH}, device="cuda", dtype=torch.bfloat16, requires_grad=True)
    driver.clockwork_busy_seconds.restype = ctypes.c_double
    for _ in range(10):
        before = driver.clockwork_busy_seconds()
        torch.cuda._sleep(70_000_000)
        for _ in range({MICRO_BATCHES}):
            model(rows).sum().backward()
        torch.cuda._sleep(30_000_000)
        optimizer.step()
        optimizer.zero_grad()
    print(driver.clockwork_busy_seconds() - before)
    """


@pytest.mark.quiet  # A window closes early where our own thread had to wait for a core.
@pytest.mark.parametrize("window_mb", [60, pytest.param(26, marks=pytest.mark.thorough)])
def test_a_few_micro_batches_stand_for_a_whole_step(simulated_gpu, site, window_mb):
    site(f"limits: {{window_mb: {window_mb}}}\npeaks: [{{name: Clockwork, bf16: 989}}]")
    done, status = run(simulated_gpu, ACCUMULATES, "skip=2,steps=4")
    report = ask("report", "last")
    (rank,) = report["ranks"]
    assert (status["ranks"][0]["state"], rank["steps"]) == ("captured", 1)
    assert rank["split"]["compute"] == approx(float(done.stdout) * 1000, rel=0.02)
    assert report["throughput"]["flops_per_step"] == approx(MICRO_BATCHES * LAYERS * 6 * ROWS * WIDTH**2)
    assert report["throughput"]["mfu"] > 0


def test_a_server_s_windows_follow_its_last_capture(gpu):
    body = """
        model, rows, graphs = torch.nn.Linear(512, 512, device="cuda"), torch.ones(512, 512, device="cuda"), []
        with torch.inference_mode():
            for size in range(1, 16):
                model(rows[:size])
                graphs.append(torch.cuda.CUDAGraph())
                with torch.cuda.graph(graphs[-1]):
                    out = model(rows[:size])
            for number in range(110):
                graphs[number % 15].replay()
                out[0, 0].item()
        """
    (rank,) = run(gpu, body)[1]["ranks"]
    assert (rank["state"], rank["steps"], rank["windows"]) == ("captured", 110, ["calls5-9", "calls101-105"])
