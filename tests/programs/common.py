"""What the programs share. Each prints and writes only what its seeds decide."""

import atexit
import gc
import hashlib

gc.disable()  # Walking torch's objects, as it loads and at the exit, is much of a short job.
atexit.register(gc.freeze)

import torch  # noqa: E402
from torch import nn  # noqa: E402

gc.freeze()
gc.enable()


def network(seed):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Dropout(0.1), nn.Linear(8, 1))


def step(model, optimizer, batch=None):
    optimizer.zero_grad()
    model(torch.randn(4, 4) if batch is None else batch).square().mean().backward()
    optimizer.step()


def fingerprint(model):
    return hashlib.sha256(repr([weights.tolist() for weights in model.parameters()]).encode()).hexdigest()[:12]
