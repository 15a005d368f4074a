"""Trains a GFlowNet on the hypergrid with torchgfn's trajectory balance, as its README does."""

import torch
from gfn.estimators import DiscretePolicyEstimator
from gfn.gflownet import TBGFlowNet
from gfn.gym import HyperGrid
from gfn.preprocessors import KHotPreprocessor
from gfn.samplers import Sampler
from gfn.utils.modules import MLP

torch.manual_seed(0)
grid = HyperGrid(ndim=4, height=8)
code = KHotPreprocessor(height=grid.height, ndim=grid.ndim)
ahead = MLP(input_dim=code.output_dim, output_dim=grid.n_actions)
back = MLP(input_dim=code.output_dim, output_dim=grid.n_actions - 1, trunk=ahead.trunk)
forward = DiscretePolicyEstimator(ahead, grid.n_actions, is_backward=False, preprocessor=code)
backward = DiscretePolicyEstimator(back, grid.n_actions, is_backward=True, preprocessor=code)
flow, sampler = TBGFlowNet(pf=forward, pb=backward, init_logZ=0.0), Sampler(estimator=forward)

optimizer = torch.optim.Adam(flow.pf_pb_parameters(), lr=1e-3)
optimizer.add_param_group({"params": flow.logz_parameters(), "lr": 1e-1})
for step in range(1000):
    paths = sampler.sample_trajectories(env=grid, n=16, save_logprobs=True)
    optimizer.zero_grad()
    loss = flow.loss(grid, paths)
    loss.backward()
    optimizer.step()
    if step % 25 == 0:
        print(loss.item())
