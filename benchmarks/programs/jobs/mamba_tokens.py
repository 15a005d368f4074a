"""Trains a small language model, built on mambapy's Mamba, to predict the next token."""

import torch
from mambapy.mamba import Mamba, MambaConfig
from torch import nn
from torch.utils.data import DataLoader

torch.manual_seed(0)
VOCABULARY, WIDTH = 32000, 256
loader = DataLoader(torch.randint(VOCABULARY, (640, 513)), batch_size=16, shuffle=True)

core = Mamba(MambaConfig(d_model=WIDTH, n_layers=4))
model = nn.Sequential(nn.Embedding(VOCABULARY, WIDTH), core, nn.RMSNorm(WIDTH), nn.Linear(WIDTH, VOCABULARY)).cuda()
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)

for epoch in range(2):
    for tokens in loader:
        tokens = tokens.cuda()
        loss = nn.functional.cross_entropy(model(tokens[:, :-1]).flatten(0, 1), tokens[:, 1:].flatten())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    print(epoch, loss.item())
