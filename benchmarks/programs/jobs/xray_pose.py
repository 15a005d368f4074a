"""Finds the pose from which an X-ray was taken by rendering DiffDRR's example CT, as its registration tutorial does."""

import torch
from diffdrr.data import load_example_ct
from diffdrr.drr import DRR
from diffdrr.metrics import NormalizedCrossCorrelation2d
from diffdrr.registration import Registration

renderer = DRR(load_example_ct(), sdd=1020.0, height=100, delx=4.0)
angles, place = torch.zeros(1, 3), torch.tensor([[0.0, 850.0, 0.0]])
xray = renderer(angles, place, parameterization="euler_angles", convention="ZXY")

guess = Registration(renderer, angles + 0.1, place + 15, parameterization="euler_angles", convention="ZXY")
groups = [{"params": [guess.rotation], "lr": 1e-2}, {"params": [guess.translation], "lr": 1.0}]
optimizer, similarity = torch.optim.Adam(groups, maximize=True), NormalizedCrossCorrelation2d()
for _ in range(11):
    optimizer.zero_grad()
    match = similarity(xray, guess())
    match.backward()
    optimizer.step()
    print(match.item())
