"""Small CUDA jobs with known answers. It runs in the admin's Python: gpu_jobs.py JOB ROWS prints one line of JSON."""

from __future__ import annotations

import importlib
import json
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

torch: Any = importlib.import_module("torch")

WIDTH, LAYERS, STEP_SECONDS, STEPS = 4096, 4, 0.02, 220
Step = Callable[[], Any]


def training(rows: int, width: int = WIDTH, layers: int = LAYERS) -> tuple[Any, Step]:
    torch.manual_seed(0)
    half = {"device": "cuda", "dtype": torch.float16}
    model = torch.nn.Sequential(*(torch.nn.Linear(width, width, **half) for _ in range(layers)))
    optimizer, batch = torch.optim.SGD(model.parameters(), 1e-3), torch.randn(rows, width, **half)

    def step() -> Any:
        loss = model(batch).mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.detach()

    return model, step


def timed(step: Step, times: int) -> float:
    began = time.perf_counter()
    for _ in range(times):
        loss = step()
    loss.item()
    return (time.perf_counter() - began) / times


def describe() -> dict[str, object]:
    """Also the rows that make a step equally long on any GPU."""
    _, step = training(8192)
    seconds = min(timed(step, 3) for _ in range(3))
    rows = max(64, int(8192 * STEP_SECONDS / seconds) // 64 * 64)
    return {"device": torch.cuda.get_device_name(), "torch": torch.__version__, "rows": rows}


class SlowData:
    def __len__(self) -> int:
        return STEPS

    def __getitem__(self, index: int) -> int:
        time.sleep(2 * STEP_SECONDS)
        return index


def starved(step: Step) -> Step:
    batches = iter(torch.utils.data.DataLoader(SlowData(), batch_size=None))
    return lambda: (next(batches), step())[1]


def replayed(step: Step) -> Step:
    side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        timed(step, 6)  # So that the capture falls inside the first window.
    with torch.cuda.graph(graph):
        loss = step()
    return lambda: (graph.replay(), loss)[1]


def run(job: str, rows: int) -> dict[str, object]:
    model, step = training(8, 256, 40) if job == "tiny" else training(rows)
    step().item()
    began = time.perf_counter()
    step = starved(step) if job == "starved" else replayed(step) if job == "graph" else step
    times = [timed(step, 10) for _ in range(STEPS // 10 * (4 if job == "tiny" else 1))]
    return {
        "seconds": time.perf_counter() - began,
        "late_step": statistics.median(times[len(times) // 2 :]),
        "result": repr([each.double().sum().item() for each in model.parameters()]),
    }


if __name__ == "__main__":
    print(json.dumps(describe() if sys.argv[1] == "describe" else run(sys.argv[1], int(sys.argv[2]))))
