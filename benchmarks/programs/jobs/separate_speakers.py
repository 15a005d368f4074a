"""Train Asteroid's Conv-TasNet to separate two speakers, with its Lightning system and permutation-invariant loss."""

import torch
from asteroid.engine import System
from asteroid.losses import PITLossWrapper, pairwise_neg_sisdr
from asteroid.models import ConvTasNet
from pytorch_lightning import Trainer
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)


def mixtures(count):
    sources = 0.1 * torch.randn(count, 2, 3 * 8000)
    return TensorDataset(sources.sum(1), sources)


train_loader = DataLoader(mixtures(640), batch_size=8, shuffle=True)
val_loader = DataLoader(mixtures(32), batch_size=8)
model = ConvTasNet(n_src=2)
loss = PITLossWrapper(pairwise_neg_sisdr, pit_from="pw_mtx")
optimizer = torch.optim.Adam(model.parameters(), lr=1e-3)
system = System(model, optimizer, loss, train_loader, val_loader)
Trainer(max_epochs=1).fit(system)
