"""Learns a damped oscillator's vector field from short stretches of its path, with torchdiffeq."""

import torch
from torch import nn
from torchdiffeq import odeint

torch.manual_seed(0)
times = torch.linspace(0, 20, 800)
start = torch.tensor([2.0, 0.0])
with torch.no_grad():
    path = odeint(lambda t, y: torch.stack([y[1], -2 * y[0].sin() - 0.15 * y[1]]), start, times)


class Field(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(2, 64), nn.Tanh(), nn.Linear(64, 2))

    def forward(self, t, y):
        return self.layers(y)


field = Field()
optimizer = torch.optim.Adam(field.parameters(), lr=3e-3)
for step in range(1, 1501):
    first = torch.randint(len(times) - 10, (20,))
    target = path[first + torch.arange(10)[:, None]]
    loss = (odeint(field, target[0], times[:10]) - target).abs().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if step % 50 == 0:
        with torch.no_grad():
            print(step, loss.item(), "whole path:", (odeint(field, start, times) - path).abs().mean().item())
