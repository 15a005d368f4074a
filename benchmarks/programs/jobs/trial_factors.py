"""Factors recordings of neurons, by time and trial, with TensorLy's non-negative CP on its PyTorch backend."""

import numpy as np
import tensorly as tl
from tensorly.decomposition import non_negative_parafac

tl.set_backend("pytorch")
random = np.random.default_rng(0)
parts = [random.gamma(0.5, 1, (length, 10)) for length in (250, 150, 200)]
spikes = tl.tensor(random.poisson(np.einsum("nr,tr,kr->ntk", *parts, optimize=True)), dtype=tl.float32)

for rank in (5, 10, 15):
    factors = non_negative_parafac(spikes, rank=rank, random_state=0)
    print(rank, float(tl.norm(spikes - tl.cp_to_tensor(factors)) / tl.norm(spikes)))
