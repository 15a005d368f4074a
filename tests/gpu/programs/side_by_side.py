"""Jobs whose host and GPU work side by side. usage: side_by_side.py CASE STEPS

Each prints, as JSON, the truth about its steps after the first: their mean length, and the share in which the GPU idled.
"""

import ctypes
import gc
import json
import sys
import time

import torch
from torch import nn

WORK = 0.03  # Seconds of the GPU's for a step.
SHAPES = {"short_steps": (4096, 4, WORK / 15), "replays": (4096, 4, WORK / 5), "launch_bound": (1024, 20, WORK / 25)}
SHAPES["half_hidden_work"] = 4096, 4, 4 * WORK


def spend(seconds):
    end = time.perf_counter() + seconds
    while time.perf_counter() < end:
        pass


def new_event():
    event = torch.cuda.Event(enable_timing=True)
    event.record()
    return event


def rows_that_take(seconds, width, layers):
    """So that a step is as long on any GPU."""
    weights, rows = (torch.randn(length, width, device="cuda", dtype=torch.float16) for length in (width, 1 << 15))
    times = []
    for _ in range(5):
        start = new_event()
        for _ in range(3 * layers - 1):
            rows @ weights
        end = new_event()
        end.synchronize()
        times.append(start.elapsed_time(end) / 1000)
    return rows.new_ones(int(len(rows) * seconds / min(times)) // 64 * 64, width)


class Training:
    def __init__(self, width=4096, layers=4, work=WORK):
        linear = (nn.Linear(width, width, device="cuda", dtype=torch.float16) for _ in range(layers))
        self.model, self.rows = nn.Sequential(*linear), rows_that_take(work, width, layers)
        self.optimizer = torch.optim.SGD(self.model.parameters(), 1e-4, fused=True)
        self.graph, self.spans = None, []

    def capture(self):
        self.graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self.graph):
            self.loss = self.launch()

    def launch(self):
        loss = self.model(self.rows).mean()
        loss.backward()
        self.optimizer.step()
        self.optimizer.zero_grad()
        return loss

    def step(self):
        start = new_event()
        if self.graph:
            self.graph.replay()
        else:
            self.loss = self.launch().detach()
        self.spans.append((start, new_event()))
        return self.loss


def augment():
    spend(0.6 * WORK)


def log_metrics(loss):
    return loss.item()


def runs_ahead(step, steps):
    """Healthy. The host is up to 20 steps ahead, and then waits for all of them."""
    for number in range(1, steps + 1):
        loss = step()
        if number % 20 == 0:
            log_metrics(loss)


def short_steps(step, steps):
    """The same, with steps so short that several share a mark."""
    runs_ahead(step, steps)


def replays(step, steps):
    """Healthy. A step is one launch of a graph, so the host gets hundreds of steps ahead."""
    for number in range(1, steps + 1):
        loss = step()
        if number % 330 == 0:
            log_metrics(loss)


def hidden_work(step, steps):
    """Healthy. The GPU works during augment()."""
    for _ in range(steps):
        loss = step()
        augment()
        log_metrics(loss)


def exposed_work(step, steps):
    """The read comes first, so the GPU idles during augment()."""
    for _ in range(steps):
        log_metrics(step())
        augment()


def half_hidden_work(step, steps):
    """Native code keeps the GIL for twice as long as the GPU has work, so the GPU idles for half of the time."""
    for _ in range(steps):
        step()
        ctypes.PyDLL(None).usleep(int(8e6 * WORK))


def hidden_garbage(step, steps):
    """Healthy. Each collection ends before the queued steps do."""
    for number in range(1, steps + 1):
        loss = step()
        if number % 20 == 0:
            gc.collect()
            log_metrics(loss)


def exposed_garbage(step, steps):
    for number in range(1, steps + 1):
        loss = step()
        if number % 4 == 0:
            log_metrics(loss)
            gc.collect()


class Shards(torch.utils.data.Dataset):
    def __init__(self, length, shard, opening):
        self.length, self.shard, self.opening = length, shard, opening

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        if index % self.shard == self.shard // 2:
            time.sleep(self.opening)
        return index


def hidden_loader(step, steps):
    """Healthy. A batch takes half as long as a step, and the GPU has work meanwhile."""
    for _ in torch.utils.data.DataLoader(Shards(steps, 1, WORK / 2), None):
        step()


def rare_stalls(step, steps):
    """Once in 40 steps, and in no window, the loader stalls for as long as those take."""
    for _ in torch.utils.data.DataLoader(Shards(steps, 40, 40 * WORK), None):
        log_metrics(step())


def stalls_far_ahead(step, steps):
    """Nothing reads from the GPU, so a full queue hides the first part of each stall."""
    for _ in torch.utils.data.DataLoader(Shards(steps, 80, 80 * WORK), None):
        step()


def launch_bound(step, steps):
    """The host launches small kernels more slowly than the GPU runs them."""
    for _ in range(steps):
        step()


def busy_seconds(training):
    """On a real GPU this includes the gaps between a step's kernels."""
    simulation = getattr(ctypes.CDLL(None), "clockwork_busy_seconds", None)
    if simulation is None:
        return sum(start.elapsed_time(end) for start, end in training.spans) / 1000
    simulation.restype = ctypes.c_double
    return simulation()


def main(case, steps):
    training = Training(*SHAPES.get(case, ()))
    training.step().item()
    if case == "replays":
        training.capture()
    began, busy_before = time.perf_counter(), busy_seconds(training)
    globals()[case](training.step, steps)
    torch.cuda.synchronize()
    seconds, busy = time.perf_counter() - began, busy_seconds(training) - busy_before
    print(json.dumps({"step": seconds / steps, "idle": 1 - busy / seconds}))


main(sys.argv[1], int(sys.argv[2]))
