"""Trains mlcolvar's Deep-TICA collective variables on 45 distances along a molecular trajectory."""

import lightning
import numpy as np
import torch
from mlcolvar.cvs import DeepTICA
from mlcolvar.data import DictModule
from mlcolvar.utils.timelagged import create_timelagged_dataset
from scipy.signal import lfilter

torch.manual_seed(0)
random = np.random.default_rng(0)
frames = 40_000
memories = (0.999, 0.99, 0.9, 0.5)
modes = np.stack([lfilter([(1 - a * a) ** 0.5], [1, -a], random.normal(size=frames)) for a in memories], 1)
distances = 0.4 + 0.1 * np.tanh(modes @ random.normal(size=(4, 45))) + 0.02 * random.normal(size=(frames, 45))
distances = torch.tensor(distances, dtype=torch.float32)

dataset = create_timelagged_dataset(distances, lag_time=10)
datamodule = DictModule(dataset, lengths=[0.8, 0.2])
model = DeepTICA([45, 30, 30, 3], n_cvs=2)
trainer = lightning.Trainer(max_epochs=100, logger=False, enable_checkpointing=False)
trainer.fit(model, datamodule)
print({name: round(value.item(), 4) for name, value in trainer.callback_metrics.items() if name.endswith("epoch")})
