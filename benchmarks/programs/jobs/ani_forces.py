"""Fits a TorchANI potential to the energies and forces of shaken organic molecules."""

import torch
import torchani
from ase.collections import g2

torch.manual_seed(0)
molecules = [each for each in g2 if set(each.numbers) <= {1, 6, 7, 8} and len(each) >= 6]
width = max(len(each) for each in molecules)
numbers = torch.full((len(molecules), width), -1)
rest = torch.zeros(len(molecules), width, 3)
for row, each in enumerate(molecules):
    numbers[row, : len(each)] = torch.tensor(each.numbers)
    rest[row, : len(each)] = torch.tensor(each.positions)
picks = torch.randint(len(molecules), (5120,))
species = numbers[picks]
real = species >= 0
positions = (rest[picks] + 0.05 * torch.randn(len(picks), width, 3) * real[..., None]).requires_grad_()
lengths = torch.cdist(rest[picks], rest[picks])
bonded = (lengths > 0.5) & (lengths < 1.7) & real[:, None] & real[..., None]
energies = 0.25 * ((torch.cdist(positions, positions) - lengths) ** 2 * bonded).sum((1, 2))
forces = -torch.autograd.grad(energies.sum(), positions)[0]
columns = (species, positions.detach(), energies.detach(), forces)
batches = list(zip(*(column.split(2560) for column in columns), strict=True))

model = torchani.arch.simple_ani(("H", "C", "N", "O"), lot="wb97x-631gd", self_energies="zero")
optimizer = torch.optim.AdamW(model.neural_networks.parameters(), lr=5e-4, weight_decay=1e-6)
for epoch in range(2):
    total = 0.0
    for species, positions, energies, forces in batches:
        positions = positions.clone().requires_grad_()
        atoms = (species >= 0).sum(1)
        predicted = model((species, positions)).energies
        pulls = -torch.autograd.grad(predicted.sum(), positions, create_graph=True)[0]
        energy_loss = ((predicted - energies) ** 2 / atoms.sqrt()).mean()
        force_loss = (((pulls - forces) ** 2).sum((1, 2)) / atoms).mean()
        loss = energy_loss + 0.1 * force_loss
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        total += loss.item()
    print(f"epoch {epoch}: loss {total / len(batches):.6f}")
