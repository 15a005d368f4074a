"""Learns a causal graph of 20 variables from 1,000 samples with DAGMA's nonlinear model."""

import torch
from dagma import utils
from dagma.nonlinear import DagmaMLP, DagmaNonlinear

utils.set_random_seed(1)
torch.manual_seed(1)
truth = utils.simulate_dag(20, 20, "ER")
samples = utils.simulate_nonlinear_sem(truth, 1000, "mlp")

equations = DagmaMLP(dims=[20, 10, 1], bias=True)
learner = DagmaNonlinear(equations)
graph = learner.fit(samples, lambda1=0.02, lambda2=0.005, warm_iter=750, max_iter=1200)
print("edges", (graph != 0).sum(), "total weight", equations.fc1_to_adj().sum())
print("loss", learner.log_mse_loss(equations(learner.X), learner.X).item())
