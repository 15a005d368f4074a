"""Trains a forecaster of returns through a Markowitz portfolio problem, with a layer of cvxpylayers."""

import cvxpy as cp
import torch
from cvxpylayers.torch import CvxpyLayer

torch.manual_seed(0)
assets, days = 50, 2560
signals, loadings = torch.randn(days, 20), 0.3 * torch.randn(5, assets)
returns = 0.1 * signals @ torch.randn(20, assets) + torch.randn(days, 5) @ loadings + 0.5 * torch.randn(days, assets)
risk = torch.linalg.cholesky(returns.T.cov()).T.double().numpy()

weights, expected = cp.Variable(assets), cp.Parameter(assets)
utility = cp.Maximize(expected @ weights - cp.sum_squares(risk @ weights))
problem = cp.Problem(utility, [cp.sum(weights) == 1, weights >= 0])
layer = CvxpyLayer(problem, parameters=[expected], variables=[weights])

model = torch.nn.Sequential(torch.nn.Linear(20, 64), torch.nn.ReLU(), torch.nn.Linear(64, assets))
optimizer = torch.optim.Adam(model.parameters())
loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(signals, returns), 64, shuffle=True)
for epoch in range(7):
    total = 0
    for signal, realized in loader:
        (held,) = layer(model(signal))
        earned = (held * realized).sum(1)
        loss = earned.var() - earned.mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        total += loss.item()
    print(epoch, total / len(loader))
