"""timm trains a small vision transformer. Planted: the number of threads is that of the author's own workstation."""

import timm
import torch
from planting import PLANTED, stopwatch
from timm.loss import LabelSmoothingCrossEntropy
from timm.optim import create_optimizer_v2

if PLANTED:
    torch.set_num_threads(8)
torch.manual_seed(0)
model = timm.create_model("vit_tiny_patch16_224", img_size=32, patch_size=8, depth=2, num_classes=10)
optimizer = create_optimizer_v2(model, "momentum", lr=1e-3)
criterion = LabelSmoothingCrossEntropy()
batches = zip(torch.randn(120, 16, 3, 32, 32), torch.randint(10, (120, 16)), strict=True)
with stopwatch():
    for images, labels in batches:
        criterion(model(images), labels).backward()
        optimizer.step()
        optimizer.zero_grad()
