"""torchvision trains a small vision transformer. Planted: each pass still runs inside `detect_anomaly()`."""

import contextlib

import torch
from planting import PLANTED, stopwatch
from torchvision.models import VisionTransformer


def train_step(images, labels):
    with torch.autograd.detect_anomaly() if PLANTED else contextlib.nullcontext():
        torch.nn.functional.cross_entropy(model(images), labels).backward()
    optimizer.step()
    optimizer.zero_grad()


torch.manual_seed(0)
model = VisionTransformer(32, 8, num_layers=4, num_heads=2, hidden_dim=96, mlp_dim=384, num_classes=10)
optimizer = torch.optim.SGD(model.parameters(), 1e-2)
batches = zip(torch.randn(110, 16, 3, 32, 32), torch.randint(10, (110, 16)), strict=True)
with stopwatch():
    for batch in batches:
        train_step(*batch)
