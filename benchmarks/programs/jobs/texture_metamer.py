"""Synthesizes an image with the Portilla-Simoncelli statistics of a texture, with plenoptic."""

import plenoptic as po
import torch

po.set_seed(0)
texture = po.data.reptile_skin()
model = po.models.PortillaSimoncelli(texture.shape[-2:])
metamer = po.Metamer(texture, model)
metamer.synthesize(max_iter=300)
torch.save(metamer.metamer.detach(), "metamer.pt")
print(len(metamer.losses), float(metamer.losses[0]), float(metamer.losses[-1]))
