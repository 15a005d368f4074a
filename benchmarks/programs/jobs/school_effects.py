"""Samples the eight-schools model with Pyro's NUTS, as its MCMC example does."""

import pyro
import torch
from pyro.distributions import HalfCauchy, Normal
from pyro.infer import MCMC, NUTS

effects = torch.tensor([28.0, 8, -3, 7, -1, 1, 18, 12])
errors = torch.tensor([15.0, 10, 16, 11, 9, 11, 10, 18])


def schools():
    offsets = pyro.sample("offsets", Normal(torch.zeros(8), torch.ones(8)))
    mean = pyro.sample("mean", Normal(torch.zeros(1), 10 * torch.ones(1)))
    spread = pyro.sample("spread", HalfCauchy(25 * torch.ones(1)))
    pyro.sample("effects", Normal(mean + spread * offsets, errors), obs=effects)


pyro.set_rng_seed(0)
chain = MCMC(NUTS(schools), num_samples=1000, warmup_steps=1000)
chain.run()
chain.summary(prob=0.5)
