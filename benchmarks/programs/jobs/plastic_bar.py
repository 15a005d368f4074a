"""Bends a steel-like bar past its yield point, in load steps, with torch-fem's solid elements."""

import torch
from torchfem import Solid
from torchfem.materials import IsotropicPlasticity3D
from torchfem.mesh import cube_hexa

torch.set_default_dtype(torch.float64)
steel = IsotropicPlasticity3D(210_000.0, 0.3, lambda strain: 250.0 + 2000.0 * strain, lambda strain: 2000.0)
nodes, elements = cube_hexa(28, 6, 6, 50.0, 10.0, 10.0)
bar = Solid(nodes, elements, steel)
root, tip = nodes[:, 0] == 0.0, nodes[:, 0] == 50.0
bar.constraints[root] = True
bar.constraints[tip, 2] = True
bar.displacements[tip, 2] = 0.3

moved, forces, stress, _, plastic = bar.solve(increments=torch.linspace(0, 1, 11))
torch.save({"moved": moved, "stress": stress}, "bar.pt")
print(float(forces[tip, 2].sum()), float(plastic.max()))
