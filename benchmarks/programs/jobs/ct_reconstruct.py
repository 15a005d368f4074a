"""Reconstructs CT slices from noisy sparse-view sinograms with deepinv: proximal gradient with a TV prior."""

import deepinv as dinv
import numpy as np
import torch
from deepinv.utils.phantoms import RandomPhantomDataset

torch.manual_seed(0)
np.random.seed(0)
SIZE, SLICES = 128, 2
phantoms = RandomPhantomDataset(size=SIZE, length=SLICES)
slices = torch.stack([phantoms[i] for i in range(SLICES)]).float()

scanner = dinv.physics.Tomography(angles=60, img_width=SIZE, noise_model=dinv.physics.GaussianNoise(sigma=0.01))
sinograms = scanner(slices)
solver = dinv.optim.PGD(
    data_fidelity=dinv.optim.L2(),
    prior=dinv.optim.TVPrior(n_it_max=20),
    lambda_reg=0.001,
    stepsize=1.0,
)
images = solver(sinograms, scanner)
print("result PSNR", dinv.metric.PSNR()(images, slices).mean().item())
