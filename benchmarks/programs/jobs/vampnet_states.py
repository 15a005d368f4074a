"""Learns the metastable states of a peptide-sized trajectory with deeptime's VAMPNet, set up as in its tutorial."""

import numpy as np
import torch
from deeptime.decomposition.deep import VAMPNet
from deeptime.util.data import TrajectoryDataset
from torch import nn
from torch.utils.data import DataLoader, random_split

torch.manual_seed(0)
rng = np.random.default_rng(0)
FRAMES = 250_000
hidden = np.repeat(rng.integers(6, size=FRAMES // 50), 50)
positions = (rng.normal(size=(6, 30))[hidden] + rng.normal(size=(FRAMES, 30))).astype(np.float32)

pairs = TrajectoryDataset(1, positions)
held = int(0.3 * len(pairs))
train, validation = random_split(pairs, [len(pairs) - held, held])
train_loader = DataLoader(train, batch_size=10000, shuffle=True)
validation_loader = DataLoader(validation, batch_size=len(validation), shuffle=False)

layers = [nn.BatchNorm1d(30)]
for width in (30, 20, 20, 20, 20):
    layers += [nn.Linear(width, 20), nn.ELU()]
lobe = nn.Sequential(*layers, nn.Linear(20, 6), nn.Softmax(dim=1))
estimator = VAMPNet(lobe=lobe, learning_rate=5e-3)
model = estimator.fit(train_loader, n_epochs=4, validation_loader=validation_loader).fetch_model()
print("VAMP-2 score", estimator.validation_scores[-1, 1])
print("frames a state", np.bincount(model.transform(positions).argmax(1)))
