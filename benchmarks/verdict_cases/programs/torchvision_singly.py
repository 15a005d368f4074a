"""torchvision extracts features of thumbnails. Planted: the loader was given no batch size, and its default is 1."""

import torch
from planting import PLANTED, stopwatch
from torch.utils.data import DataLoader
from torchvision.models import resnet18

torch.manual_seed(0)
model = resnet18().eval()
model.fc = torch.nn.Identity()
thumbnails = torch.rand(800, 3, 32, 32)
loader = DataLoader(thumbnails) if PLANTED else DataLoader(thumbnails, batch_size=20)
with stopwatch(), torch.inference_mode():
    features = torch.cat([model(images) for images in loader])
