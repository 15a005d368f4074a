"""Minimises the 100-dimensional Rastrigin function with EvoTorch's SNES, logging to the screen and to pandas."""

import math

import torch
from evotorch import Problem
from evotorch.algorithms import SNES
from evotorch.logging import PandasLogger, StdOutLogger

torch.manual_seed(0)


def cost(points):
    return 10 * points.shape[1] + (points**2 - 10 * torch.cos(2 * math.pi * points)).sum(dim=1)


problem = Problem("min", cost, initial_bounds=(-5.12, 5.12), solution_length=100, vectorized=True)
search = SNES(problem, popsize=1000, stdev_init=10.0)
StdOutLogger(search, interval=10)
record = PandasLogger(search)
search.run(3000)
progress = record.to_dataframe()
progress.to_csv("progress.csv")
print("result", progress["best_eval"].iloc[-1])
