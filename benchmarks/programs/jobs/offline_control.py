"""Learns a controller from logged episodes of Hopper's size with d3rlpy's CQL."""

import d3rlpy
import numpy as np

d3rlpy.seed(0)
random, steps = np.random.default_rng(0), 100_000
logged = d3rlpy.dataset.MDPDataset(
    observations=random.normal(size=(steps, 11)).astype("float32"),
    actions=random.uniform(-1, 1, (steps, 3)).astype("float32"),
    rewards=random.random(steps).astype("float32"),
    terminals=np.arange(1, steps + 1) % 500 == 0,
)

learner = d3rlpy.algos.CQLConfig().create()
learner.fit(logged, n_steps=250, n_steps_per_epoch=125)
