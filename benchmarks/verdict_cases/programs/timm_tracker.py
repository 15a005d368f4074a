"""timm trains a small vision transformer. Planted: each step's loss goes to a tracking server, and waits for it."""

import time

import timm
import torch
from planting import PLANTED, stopwatch


def log_metrics(losses):
    time.sleep(0.025)  # Stands in for the server's reply.
    losses.clear()


torch.manual_seed(0)
model = timm.models.VisionTransformer(img_size=32, patch_size=8, num_classes=10, embed_dim=128, depth=2, num_heads=2)
optimizer, losses = torch.optim.AdamW(model.parameters(), 1e-4, fused=True), []
batches = zip(torch.randn(115, 16, 3, 32, 32), torch.randint(10, (115, 16)), strict=True)
with stopwatch():
    for images, labels in batches:
        loss = torch.nn.functional.cross_entropy(model(images), labels)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
        if PLANTED:
            log_metrics(losses)
    log_metrics(losses)
