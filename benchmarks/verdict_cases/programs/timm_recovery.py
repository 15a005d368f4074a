"""timm tunes a classifier's head. Planted: the recovery interval, meant as minutes, counts batches."""

import timm
import torch
from planting import PLANTED, stopwatch
from timm.utils import CheckpointSaver

RECOVERY_INTERVAL = 3 if PLANTED else 3000

torch.manual_seed(0)
model = timm.create_model("resnet18", num_classes=10).requires_grad_(False).eval()
optimizer = torch.optim.SGD(model.fc.requires_grad_().parameters(), 1e-2, momentum=0.9)
saver = CheckpointSaver(model, optimizer, checkpoint_dir=".", recovery_dir=".")
batches = zip(torch.randn(110, 8, 3, 32, 32), torch.randint(10, (110, 8)), strict=True)
with stopwatch():
    for step, (images, labels) in enumerate(batches, 1):
        torch.nn.functional.cross_entropy(model(images), labels).backward()
        optimizer.step()
        optimizer.zero_grad()
        if step % RECOVERY_INTERVAL == 0:
            saver.save_recovery(0, batch_idx=step)
