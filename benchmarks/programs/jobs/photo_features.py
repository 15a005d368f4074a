"""Computes a DINOv2 feature vector for each photo of a folder on the GPU, as its model card does for one."""

from pathlib import Path

import torch
from PIL import Image
from transformers import AutoImageProcessor, AutoModel

# The folder is listed several times over, in place of a larger one.
files = sorted(Path("data/photos").rglob("*.jpg")) * 12
processor = AutoImageProcessor.from_pretrained("facebook/dinov2-small")
model = AutoModel.from_pretrained("facebook/dinov2-small").cuda()

features = []
with torch.no_grad():
    for file in files:
        inputs = processor(images=Image.open(file), return_tensors="pt").to("cuda")
        features.append(model(**inputs).pooler_output.cpu())
torch.save(torch.cat(features), "features.pt")
