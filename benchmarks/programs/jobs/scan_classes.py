"""Trains a 3D DenseNet to classify scans, as MONAI's classification tutorial does."""

from pathlib import Path

import torch
from monai.data import DataLoader, ImageDataset
from monai.networks.nets import DenseNet121
from monai.transforms import Compose, EnsureChannelFirst, RandRotate90, Resize, ScaleIntensity

torch.manual_seed(0)
files = sorted(map(str, Path("data/scans").glob("*/image.nii.gz")))
prepare = Compose([ScaleIntensity(), EnsureChannelFirst(), Resize((96, 96, 96)), RandRotate90()])
scans = ImageDataset(files, labels=[number % 2 for number in range(len(files))], transform=prepare)
loader = DataLoader(scans, batch_size=2, shuffle=True, num_workers=2, pin_memory=True)

model = DenseNet121(spatial_dims=3, in_channels=1, out_channels=2).cuda()
optimizer = torch.optim.Adam(model.parameters(), 1e-4)
for _ in range(24):
    for volumes, labels in loader:
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(model(volumes.cuda()), labels.cuda())
        loss.backward()
        optimizer.step()
        print(loss.item())
