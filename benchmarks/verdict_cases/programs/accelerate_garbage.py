"""Accelerate trains a denoiser. Planted: each step ends with `release_memory`, which collects garbage."""

import torch
from accelerate import Accelerator
from accelerate.utils import release_memory
from planting import PLANTED, stopwatch
from torch import nn

accelerator = Accelerator(cpu=True)
torch.manual_seed(0)
model = nn.Sequential(
    nn.Conv1d(16, 128, 9, padding=4), nn.GELU(), nn.Conv1d(128, 128, 9, padding=4), nn.Conv1d(128, 16, 1)
)
model, optimizer = accelerator.prepare(model, torch.optim.AdamW(model.parameters(), 1e-4, fused=True))
with stopwatch():
    for signals in torch.randn(42, 16, 16, 192):
        loss = nn.functional.mse_loss(model(signals + torch.randn_like(signals) / 10), signals)
        accelerator.backward(loss)
        optimizer.step()
        optimizer.zero_grad()
        if PLANTED:
            signals, loss = release_memory(signals, loss)
