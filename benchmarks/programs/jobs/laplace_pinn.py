"""Solves Laplace's equation on the unit square with neurodiffeq's Solver2D and its defaults."""

import numpy as np
import torch
from neurodiffeq import diff
from neurodiffeq.conditions import DirichletBVP2D
from neurodiffeq.solvers import Solver2D

torch.manual_seed(0)


def laplace(u, x, y):
    return [diff(u, x, order=2) + diff(u, y, order=2)]


edges = DirichletBVP2D(
    x_min=0,
    x_min_val=lambda y: torch.sin(np.pi * y),
    x_max=1,
    x_max_val=lambda y: 0,
    y_min=0,
    y_min_val=lambda x: 0,
    y_max=1,
    y_max_val=lambda x: 0,
)
solver = Solver2D(laplace, [edges], xy_min=(0, 0), xy_max=(1, 1))
solver.fit(max_epochs=500)

x, y = np.meshgrid(np.linspace(0, 1, 101), np.linspace(0, 1, 101))
found = solver.get_solution()(x, y, to_numpy=True)
exact = np.sin(np.pi * y) * np.sinh(np.pi * (1 - x)) / np.sinh(np.pi)
print("largest error", np.abs(found - exact).max())
