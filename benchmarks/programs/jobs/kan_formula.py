"""Recovers a formula from samples with pykan: sparse fit, pruning, a finer grid, then symbolic regression."""

import torch
from kan import KAN, create_dataset, ex_round

torch.set_default_dtype(torch.float64)


def target(x):
    return torch.exp(torch.sin(torch.pi * x[:, [0]]) + x[:, [1]] ** 2)


model = KAN(width=[2, 5, 1], grid=3, k=3, seed=42)
samples = create_dataset(target, n_var=2, train_num=450, test_num=450)
model.fit(samples, opt="LBFGS", steps=15, lamb=0.001)
model = model.prune()
model.fit(samples, opt="LBFGS", steps=3)
model = model.refine(10)
model.fit(samples, opt="LBFGS", steps=3)
model.auto_symbolic(lib=["x", "x^2", "x^3", "x^4", "exp", "log", "sqrt", "tanh", "sin", "abs"])
history = model.fit(samples, opt="LBFGS", steps=3)
print("result", ex_round(model.symbolic_formula()[0][0], 4), "test RMSE", history["test_loss"][-1])
