"""Accelerate trains on two ranks. Planted: gradients accumulate by hand, so that every micro-batch is reduced."""

import contextlib

import torch
from accelerate import Accelerator
from planting import PLANTED, stopwatch
from torch import nn

MICRO_BATCHES = 12

accelerator = Accelerator(cpu=True)
torch.manual_seed(accelerator.process_index)
model = nn.Sequential(nn.Linear(256, 768), nn.GELU(), nn.Linear(768, 768), nn.GELU(), nn.Linear(768, 10))
model, optimizer = accelerator.prepare(model, torch.optim.SGD(model.parameters(), 1e-3))
features, labels = torch.randn(MICRO_BATCHES, 32, 256), torch.randint(10, (MICRO_BATCHES, 32))
with stopwatch():
    for _ in range(60):
        for part in range(MICRO_BATCHES):
            reduced = PLANTED or part == MICRO_BATCHES - 1
            with contextlib.nullcontext() if reduced else accelerator.no_sync(model):
                accelerator.backward(nn.functional.cross_entropy(model(features[part]), labels[part]) / MICRO_BATCHES)
        optimizer.step()
        optimizer.zero_grad()
accelerator.end_training()
