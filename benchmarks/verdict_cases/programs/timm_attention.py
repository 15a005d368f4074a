"""timm trains a vision transformer on small patches. Planted: fused attention is off, left from an export to ONNX."""

import timm
import torch
from planting import PLANTED, stopwatch

if PLANTED:
    timm.layers.set_fused_attn(False)
torch.manual_seed(0)
model = timm.models.VisionTransformer(img_size=112, patch_size=4, num_classes=10, embed_dim=128, depth=1, num_heads=8)
optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)
batches = zip(torch.randn(50, 1, 3, 112, 112), torch.randint(10, (50, 1)), strict=True)
with stopwatch():
    for images, labels in batches:
        torch.nn.functional.cross_entropy(model(images), labels).backward()
        optimizer.step()
        optimizer.zero_grad()
