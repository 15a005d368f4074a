"""CEBRA's quick start: embed a recording of 120 place cells, guided by the animal's position, then decode it."""

import cebra
import numpy as np
import torch

torch.manual_seed(0)
generator = np.random.default_rng(0)
phase = np.cumsum(generator.uniform(0, 0.05, 10_000))
position = np.stack([0.8 + 0.8 * np.sin(phase), np.cos(phase) > 0, np.cos(phase) <= 0], 1).astype("float32")
rates = 0.02 + np.exp(-(((position[:, :1] - generator.uniform(0, 1.6, 120)) / 0.1) ** 2))
spikes = generator.poisson(rates).astype("float32")

model = cebra.CEBRA(
    model_architecture="offset10-model",
    batch_size=512,
    learning_rate=3e-4,
    temperature=1,
    output_dimension=3,
    max_iterations=280,
    distance="cosine",
    conditional="time_delta",
    device="cuda_if_available",
    verbose=True,
    time_offsets=10,
)
model.fit(spikes[:8000], position[:8000])
decoder = cebra.KNNDecoder(n_neighbors=36)
decoder.fit(model.transform(spikes[:8000]), position[:8000, 0])
error = np.abs(decoder.predict(model.transform(spikes[8000:])) - position[8000:, 0])
print("loss", model.state_dict_["loss"][-20:].mean().item(), "median error", np.median(error))
