"""Pomegranate's hidden Markov model: fit chromatin-like states to signal tracks by Baum-Welch, then label each bin."""

import numpy as np
import torch
from pomegranate.distributions import Normal
from pomegranate.hmm import DenseHMM

torch.manual_seed(0)
rng = np.random.default_rng(0)
REGIONS, BINS, TRACKS, STATES = 500, 1000, 8, 10
segments = np.cumsum(rng.random((REGIONS, BINS)) < 0.05, axis=1)
truth = np.take_along_axis(rng.integers(STATES, size=(REGIONS, BINS)), segments, axis=1)
signal = (rng.normal(size=(STATES, TRACKS))[truth] + rng.normal(size=(REGIONS, BINS, TRACKS))).astype("float32")
signal = torch.from_numpy(signal)

model = DenseHMM([Normal() for _ in range(STATES)], max_iter=10, verbose=True, random_state=0)
model.fit(signal)
labels = model.predict(signal)
print("log-likelihood a bin", model.log_probability(signal).mean().item() / BINS)
print("bins a state", labels.flatten().bincount().tolist())
