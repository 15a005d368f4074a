"""Closes the loops of a robot's path with PyPose's Levenberg-Marquardt, as its pose-graph example does."""

import pypose as pp
import torch
from pypose.optim.scheduler import StopOnPlateau


class Graph(torch.nn.Module):
    def __init__(self, guess):
        super().__init__()
        self.poses = pp.Parameter(guess)

    def forward(self, pairs, measured):
        return (measured.Inv() @ self.poses[pairs[:, 0]].Inv() @ self.poses[pairs[:, 1]]).Log().tensor()


torch.manual_seed(0)
count, lap = 400, 50
move = pp.se3(torch.tensor([1.0, 0, 0.02, 0, 0, 2 * torch.pi / lap]))
truth = pp.se3(torch.arange(count)[:, None] * move.tensor()).Exp()
pairs = torch.tensor([(i, i + gap) for gap in (1, lap) for i in range(count - gap)])
measured = truth[pairs[:, 0]].Inv() @ truth[pairs[:, 1]] @ pp.randn_SE3(len(pairs), sigma=0.02)
information = torch.eye(6).repeat(len(pairs), 1, 1)
guess = truth.clone()
for i in range(count - 1):
    guess[i + 1] = guess[i] @ measured[i]

graph = Graph(guess)
strategy = pp.optim.strategy.TrustRegion(radius=1e4)
optimizer = pp.optim.LM(graph, solver=pp.optim.solver.Cholesky(), strategy=strategy, min=1e-6)
scheduler = StopOnPlateau(optimizer, steps=10, patience=3, decreasing=1e-3, verbose=True)
scheduler.optimize(input=(pairs, measured), weight=information)
torch.save(graph.state_dict(), "poses.pt")
