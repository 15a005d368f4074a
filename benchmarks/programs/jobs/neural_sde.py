"""Fits a neural stochastic differential equation to the moments of noisy paths with torchsde."""

import torch
import torchsde
from torch import nn

PATHS, STATE, HIDDEN, STEPS = 256, 3, 64, 2
torch.manual_seed(0)


class Dynamics(nn.Module):
    noise_type = "diagonal"
    sde_type = "ito"

    def __init__(self):
        super().__init__()
        self.drift = nn.Sequential(nn.Linear(STATE, HIDDEN), nn.Tanh(), nn.Linear(HIDDEN, STATE))
        self.scale = nn.Parameter(torch.zeros(STATE))

    def f(self, t, y):
        return self.drift(y)

    def g(self, t, y):
        return torch.sigmoid(self.scale * y)


times = torch.linspace(0, 1, 21)
start = torch.randn(PATHS, STATE) * 0.2 + 1
observed = start * torch.exp(-times)[:, None, None] + 0.3 * times.sqrt()[:, None, None] * torch.randn(21, PATHS, STATE)

sde = Dynamics()
optimizer = torch.optim.Adam(sde.parameters(), lr=1e-2)
for step in range(STEPS):
    paths = torchsde.sdeint(sde, start, times)
    loss = (paths.mean(1) - observed.mean(1)).square().mean() + (paths.std(1) - observed.std(1)).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(step, loss.item())
