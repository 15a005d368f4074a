"""Embeds vectors of MNIST's size in the plane with PyMDE, keeping neighbors together, as its README does."""

import pymde
import torch

pymde.seed(0)
count = 35_000
kinds = torch.randint(10, (count,))
hidden = 1.5 * torch.randn(10, 16)[kinds] + torch.randn(count, 16)
pixels = (hidden @ torch.randn(16, 784) / 8 + 0.1 * torch.randn(count, 784)).clamp(0, 1)

problem = pymde.preserve_neighbors(pixels, verbose=True)
places = problem.embed()
torch.save(places, "places.pt")
print(float(problem.average_distortion(places)))
