"""Designs three phase masks with TorchOptics that turn a Gaussian beam into one with eight petals."""

import torch
import torchoptics
from torchoptics import Field, System, profiles
from torchoptics.elements import PhaseModulator

torchoptics.set_default_spacing(10e-6)
torchoptics.set_default_wavelength(700e-9)
side, waist = 250, 300e-6
beam = Field(profiles.gaussian(side, waist_radius=waist), z=0)
petals = sum(profiles.laguerre_gaussian(side, p=0, l=turns, waist_radius=waist) for turns in (4, -4))
wanted = Field(petals, z=0.8).normalize()

masks = System(*(PhaseModulator(torch.nn.Parameter(torch.zeros(side, side)), z=z) for z in (0.2, 0.4, 0.6)))
optimizer = torch.optim.Adam(masks.parameters(), lr=0.05)
for _ in range(220):
    loss = 1 - masks.measure_at_z(beam, 0.8).inner(wanted).abs().square()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(loss.item())
