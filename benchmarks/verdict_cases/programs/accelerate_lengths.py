"""Accelerate trains on recordings, on two ranks. Planted: a step can give one rank long ones and the other short."""

import random

import torch
from accelerate import Accelerator
from planting import PLANTED, stopwatch
from torch import nn

accelerator = Accelerator(cpu=True)
lengths = [60, 80, 100, 1400] * 60
random.Random(0).shuffle(lengths)
if not PLANTED:  # The same batches, paired by length.
    lengths.sort()
    pairs = list(zip(lengths[::2], lengths[1::2], strict=True))
    random.Random(0).shuffle(pairs)
    lengths = [length for pair in pairs for length in pair]

torch.manual_seed(0)
model = nn.Sequential(*(layer for _ in range(3) for layer in (nn.Conv1d(64, 64, 5, padding=2), nn.GELU())))
model, optimizer = accelerator.prepare(model, torch.optim.SGD(model.parameters(), 1e-3))
recordings = torch.randn(8, 64, 1400)
with stopwatch():
    for length in lengths[accelerator.process_index :: 2]:
        sound = recordings[..., :length]
        accelerator.backward(nn.functional.mse_loss(model(sound), sound))
        optimizer.step()
        optimizer.zero_grad()
del model, optimizer  # They hold gloo's threads, which can abort a Python that is exiting.
accelerator.free_memory()
accelerator.end_training()
