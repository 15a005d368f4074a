"""Aligns photographs with slightly moved copies of them, using kornia's ImageRegistrator."""

from pathlib import Path

import kornia
import torch
from kornia.geometry import ImageRegistrator
from torchvision.io import decode_image

torch.manual_seed(0)
paths = sorted(Path("data/photos/train/a").glob("*.jpg"))[:12]
moves = torch.rand(len(paths), 3) * 2 - 1


def align(path, move):
    source = decode_image(str(path))[None] / 255
    target = kornia.geometry.translate(kornia.geometry.rotate(source, 2 * move[:1]), 8 * move[None, 1:])
    registrator = ImageRegistrator("similarity")
    registrator.register(source, target)
    with torch.no_grad():
        aligned = registrator.warp_src_into_dst(source)
    return (source - target).abs().mean().item(), (aligned - target).abs().mean().item()


errors = list(map(align, paths, moves))
print("mean error before and after", torch.tensor(errors).mean(0).tolist())
