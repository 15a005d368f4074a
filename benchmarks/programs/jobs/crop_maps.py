"""Trains a U-Net on patches that TorchGeo samples from a Landsat scene and a map of crops."""

from pathlib import Path

import numpy as np
import rasterio
import segmentation_models_pytorch as smp
import torch
from torch.utils.data import DataLoader
from torchgeo.datasets import CDL, Landsat8, stack_samples
from torchgeo.samplers import RandomGeoSampler


def save(name, values, crs, centre):
    (x,), (y,) = rasterio.warp.transform("EPSG:4326", crs, *centre)
    side = len(values)
    place = rasterio.transform.from_origin(round(x) - 15 * side, round(y) + 15 * side, 30, 30)
    layout = {"crs": crs, "transform": place, "tiled": True, "compress": "deflate"}
    with rasterio.open(f"data/land/{name}", "w", "GTiff", side, side, 1, dtype=values.dtype, **layout) as file:
        file.write(values, 1)


torch.manual_seed(0)
random = np.random.default_rng(0)
Path("data/land").mkdir()
illinois = [-88.5], [40.3]
bands = [f"SR_B{number}" for number in range(1, 8)]
for band in bands:
    light = random.integers(7000, 20000, (50, 50)).repeat(30, 0).repeat(30, 1) + random.integers(0, 200, (1500, 1500))
    save(f"LC08_L2SP_023032_20230831_20230911_02_T1_{band}.TIF", light.astype("uint16"), "EPSG:32616", illinois)
save("2023_30m_cdls.tif", random.integers(1, 7, (70, 70), "uint8").repeat(30, 0).repeat(30, 1), "EPSG:5070", illinois)

crops = CDL("data/land")
land = Landsat8("data/land", bands=bands) & crops
loader = DataLoader(land, 128, sampler=RandomGeoSampler(land, size=256, length=1536), collate_fn=stack_samples)
model = smp.Unet("resnet18", encoder_weights=None, in_channels=len(bands), classes=7).cuda()
optimizer = torch.optim.AdamW(model.parameters())
for batch in loader:
    loss = torch.nn.functional.cross_entropy(model(batch["image"].cuda() / 10_000), batch["mask"].cuda())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(loss.item())
