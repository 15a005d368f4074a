"""Trains a small 3D segmenter on patches that TorchIO's queue cuts from augmented MRI volumes."""

import nibabel
import numpy as np
import torch
import torchio as tio
from torch import nn

torch.manual_seed(0)
rng = np.random.default_rng(0)
x, y, z = np.ogrid[-80:80, -96:96, -80:80]
subjects = []
for i in range(4):
    mask = (x**2 + y**2 + z**2 < (60 + 3 * i) ** 2).astype("uint8")
    scan = (rng.integers(0, 400, mask.shape, dtype="int16") + mask * np.int16(300)).astype("int16")
    nibabel.save(nibabel.Nifti1Image(scan, np.eye(4)), f"t1_{i}.nii")
    nibabel.save(nibabel.Nifti1Image(mask, np.eye(4)), f"mask_{i}.nii")
    subjects.append(tio.Subject(t1=tio.ScalarImage(f"t1_{i}.nii"), label=tio.LabelMap(f"mask_{i}.nii")))

rescale = tio.RescaleIntensity(out_min_max=(0, 1))
spatial = tio.OneOf({tio.RandomAffine(): 0.8, tio.RandomElasticDeformation(): 0.2}, p=0.75)
dataset = tio.SubjectsDataset(subjects, transform=tio.Compose([rescale, spatial]))
queue = tio.Queue(dataset, max_length=300, samples_per_volume=10, sampler=tio.data.UniformSampler(32))
loader = tio.SubjectsLoader(queue, batch_size=8)

model = nn.Sequential(
    nn.Conv3d(1, 8, 3, padding=1),
    nn.BatchNorm3d(8),
    nn.ReLU(),
    nn.Conv3d(8, 16, 3, padding=1),
    nn.BatchNorm3d(16),
    nn.ReLU(),
    nn.Conv3d(16, 2, 1),
)
optimizer = torch.optim.AdamW(model.parameters())
for epoch in range(3):
    for batch in loader:
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(batch["t1"][tio.DATA]), batch["label"][tio.DATA][:, 0].long())
        loss.backward()
        optimizer.step()
    print(epoch, loss.item())
